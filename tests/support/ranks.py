"""Run a function on several gloo ranks, each a process of its own."""

import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

from tests.support.corpus import ROOT


def on_ranks(size, function, argument, folder):
    """Each rank's result. `function` is `module:name`."""
    (folder / "argument").write_bytes(pickle.dumps(argument))
    common = os.environ | {"WORLD_SIZE": str(size), "OMP_NUM_THREADS": "1", "DS_ACCELERATOR": "cpu"}
    common["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with (folder / "log").open("w") as log:
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", __name__, function, folder],
                env=common | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                cwd=ROOT,
                stdout=log,
                stderr=log,
            )
            for rank in range(size)
        ]
    try:
        assert [process.wait(600) for process in processes] == [0] * size, (folder / "log").read_text()[-6000:]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / f"result-{rank}").read_bytes()) for rank in range(size)]


if __name__ == "__main__":
    import datetime
    import gc

    import torch.distributed as dist

    (module, name), place = sys.argv[1].split(":"), Path(sys.argv[2])
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = dist.FileStore(str(place / "store"), size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=datetime.timedelta(seconds=120))
    function = getattr(importlib.import_module(module), name)
    gc.freeze()  # every engine that is closed collects garbage, and would go through all that the imports made
    result = function(pickle.loads((place / "argument").read_bytes()))
    (place / f"result-{rank}").write_bytes(pickle.dumps(result))
    dist.barrier()
    dist.destroy_process_group()
