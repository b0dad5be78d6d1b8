"""Real Ray for the tests: one cluster from `ray start`, and commands in processes of their own."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass

import psutil

from tests.support.corpus import ROOT

RAYSEARCH = [sys.executable, "-m", "raysearch"]
MARK = "RAYSEARCH_TEST_MARK"  # inherited by every process that a command starts, even one that is orphaned
KEEP_MARK = {"SPT_NOENV": "1"}  # or Ray's agents write over their environment as they rename themselves


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "it ended early"
        assert time.monotonic() < deadline, "it took too long"
        time.sleep(0.1)


def marked_processes(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARK) == mark and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@contextlib.contextmanager
def marked_environment(**more):
    """An environment; whatever was started with it is ended afterwards."""
    environment = os.environ | {MARK: uuid.uuid4().hex} | KEEP_MARK | more
    try:
        yield environment
    finally:
        for process in marked_processes(environment[MARK]):
            with contextlib.suppress(psutil.Error):
                process.kill()


@dataclass
class Cluster:
    environment: dict
    address: str
    dashboard: str

    def run(self, *command, cwd=ROOT):
        return subprocess.run(
            list(map(str, command)), env=self.environment, cwd=cwd, text=True, capture_output=True, timeout=600
        )

    def submit(self, *arguments, cwd=ROOT):
        return self.run(sys.executable, ROOT / "cluster/submit.py", "--address", self.dashboard, *arguments, cwd=cwd)

    def raysearch(self, *arguments):
        return self.run(*RAYSEARCH, *arguments, "--address", self.address)


@contextlib.contextmanager
def started_cluster(folder):
    port, dashboard, agent = free_port(), free_port(), free_port()
    options = [
        f"--port={port}",
        f"--dashboard-port={dashboard}",
        f"--dashboard-agent-listen-port={agent}",
        "--num-cpus=2",
    ]
    options += ["--num-gpus=0", f"--ray-client-server-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
    local = {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "no_proxy": "127.0.0.1"}
    with marked_environment(**local) as environment, (folder / "head.log").open("w") as log:
        command = [sys.executable, ROOT / "cluster/local_head.py", *options]
        head = subprocess.Popen(command, env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=log, stderr=log)
        try:
            wait_until(lambda: "Ray runtime started" in (folder / "head.log").read_text(), head)
            yield Cluster(environment, f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}")
        finally:
            head.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                head.wait(5)
