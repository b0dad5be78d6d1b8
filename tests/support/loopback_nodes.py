"""A head with no CPUs, and nodes that come and go, on the loopback of a network with no way out. It needs root.

Ray lets no second node join a cluster that it keeps on loopback itself.
"""

import contextlib
import secrets
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from raysearch.search.runtime.loopback import loopback_environment
from tests.support.cluster import MARK, Cluster, free_port, marked_environment, wait_until
from tests.support.corpus import ROOT
from tests.support.network import RAY

# Ray finds other clusters in the machine's process list, and may try their addresses from outside this network.
HEAD = "127.0.0.100"


def is_possible():
    return subprocess.run("unshare --net --mount ip link set lo up", shell=True, capture_output=True).returncode == 0


class Nodes(Cluster):
    def __init__(self, environment, holder, folder, ray_folder):
        super().__init__(environment, f"{HEAD}:{free_port()}", "http://127.0.0.1:8265")
        self._inside, self._folder = ["nsenter", f"--target={holder}", "--net"], folder
        self._uploads = Path(ray_folder) / "session_latest/runtime_resources"

    def run(self, *command, cwd=ROOT):
        return super().run(*self._inside, *command, cwd=cwd)

    @contextlib.contextmanager
    def started(self, ip, *options, without=(), **variables):
        """On this node, each folder `without` is empty, and has room for one small file."""
        hide = "".join(f"mount -t tmpfs -o size=4k tmpfs '{folder}' && " for folder in without)
        if ip != HEAD:  # or each node would replace the others' copy of a job's working folder
            hide += f"mount -t tmpfs tmpfs '{self._uploads}' && "
        command = [*self._inside, "unshare", "--mount", "sh", "-c", hide + 'exec "$@"', "sh", *RAY, "start", "--block"]
        command += [f"--node-ip-address={ip}", f"--object-store-memory={100 * 2**20}", *options]
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        log = self._folder / f"{uuid.uuid4().hex}.log"
        with marked_environment() as marked, log.open("w") as file:
            environment = self.environment | {MARK: marked[MARK], "PYTHONUNBUFFERED": "1"} | variables
            node = subprocess.Popen(command, env=environment, cwd=ROOT, stdout=file, stderr=file)
            try:
                wait_until(lambda: "Ray runtime started" in log.read_text(), node)
                yield
            finally:
                node.terminate()  # so that it signs off, and the next test does not count on it
                with contextlib.suppress(subprocess.TimeoutExpired):
                    node.wait(10)

    def node(self, number, cpus=1, gpus=0, **differences):
        options = [f"--address={self.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        return self.started(f"127.0.0.{number}", *options, "--dashboard-agent-listen-port=0", **differences)


@contextlib.contextmanager
def bare_head(folder):
    settings = loopback_environment(folder) | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "HF_HUB_OFFLINE": "1"}
    settings |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "no_proxy": "*", "NO_PROXY": "*"}
    hold = "ip link set lo up && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as ray_folder,  # short, since it holds sockets
        marked_environment(**settings) as environment,
        subprocess.Popen(["unshare", "--net", "sh", "-c", hold], **pipes) as holder,
    ):
        assert holder.stdout.readline(), "the network could not be made"
        environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
        nodes = Nodes(environment, holder.pid, folder, ray_folder)
        # Ray refuses an address that any process of the machine uses, in whichever network.
        with nodes.started(
            HEAD,
            "--head",
            f"--port={nodes.address.partition(':')[2]}",
            "--num-cpus=0",
            "--num-gpus=0",
            f"--temp-dir={ray_folder}",
        ):
            yield nodes
