"""Two Ray Train workers on Ray's fake GPUs, which say where they would compute. It runs as a program: ADDRESS.

Only CUDA and NCCL are stood in for. As in CUDA, each thread has a current device of its own, at first device 0.
"""

import json
import os
import sys
import tempfile
import threading

import ray
import ray.train
from ray.util.queue import Queue

from raysearch.config.sections import Resources
from raysearch.search.runtime.connection import ray_cluster
from raysearch.search.runtime.ray_private import LeanTrainer
from raysearch.search.runtime.rendezvous import NodeBoundConfig

current, asked = threading.local(), {}


def pretend():
    import ray.train.torch  # noqa: F401 - while torch still tells the truth
    import torch

    def join(backend, join=torch.distributed.init_process_group, **options):
        asked["backend"] = backend
        join("gloo", **options)

    torch.cuda.is_available, torch.distributed.init_process_group = lambda: True, join
    torch.cuda.set_device = lambda device: setattr(current, "index", device.index)


class Backend(NodeBoundConfig().backend_cls):
    def on_start(self, worker_group, backend_config):
        worker_group.execute(pretend)
        super().on_start(worker_group, backend_config)


class Config(NodeBoundConfig):
    backend_cls = Backend


def tell(config):
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    indices = {"current": getattr(current, "index", 0), "deepspeed": int(os.environ["LOCAL_RANK"])}
    found = {name: visible[index] for name, index in indices.items()}
    config["answers"].put(found | asked | {"given": str(ray.get_gpu_ids()[0]), "visible": sorted(visible)})


if __name__ == "__main__":
    from tests.search import fake_gpus  # under this name, the workers can import it

    with ray_cluster(sys.argv[1], Resources()), tempfile.TemporaryDirectory() as scratch:
        answers = Queue(actor_options={"num_cpus": 0})
        LeanTrainer(
            fake_gpus.tell,
            has_dashboard=False,
            train_loop_config={"answers": answers},
            backend_config=fake_gpus.Config(),
            scaling_config=ray.train.ScalingConfig(num_workers=2, use_gpu=True),
            run_config=ray.train.RunConfig(storage_path=scratch),
        ).fit()
        ranks = [answers.get(), answers.get()]
    print(json.dumps(ranks))
