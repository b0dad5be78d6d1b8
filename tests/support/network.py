"""A head, two worker nodes and an S3 server on a private network. Each node has its own home and temporary folder.

The tests' own process is the switch, and must be in a network namespace with no way out: see the Makefile.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pyarrow.fs

from raysearch.runs.store import Store
from tests.support.cluster import MARK, marked_processes, wait_until
from tests.support.corpus import ROOT

STORAGE, HEAD = "10.77.0.254", "10.77.0.1"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def address(path):
    return f"s3://bucket/{path}?endpoint_override={STORAGE}:8333&scheme=http&region=us-east-1"


def kill_all(find):
    while found := find():
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.1)


class Node:
    def __init__(self, number, folder, environment):
        self.ip, self.link, self.disk = f"10.77.0.{number}", f"node{number}", folder / f"node{number}"
        for name in ("home", "tmp"):
            (self.disk / name).mkdir(parents=True)
        (self.disk / "home/ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # no metadata requests
        folders = {"HOME": "/mnt/home", "TMPDIR": "/mnt/tmp", "RAYSEARCH_CACHE": "/mnt/cache"}
        self.environment = environment | folders
        hold = 'mount --bind "$0" /mnt && echo && exec cat'
        command = ["unshare", "--net", "--mount", "sh", "-c", hold, self.disk]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        ip(f"link add {self.link} type veth peer name eth0 netns {self.holder.pid}")
        ip(f"link set {self.link} master switch up")
        for words in ("link set lo up", f"addr add {self.ip}/24 dev eth0", "link set eth0 up"):
            self.run("ip", *words.split())

    def popen(self, *command, **options):
        inside = ["nsenter", "--target", self.holder.pid, "--net", "--mount", "--wd=/"]
        return subprocess.Popen(list(map(str, [*inside, *command])), env=self.environment, text=True, **options)

    def run(self, *command):
        process = self.popen(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate(timeout=600)[0]
        assert process.returncode == 0, output[-4000:]
        return output

    def start_ray(self):
        role = ["--head", "--num-cpus=0"] if self.ip == HEAD else [f"--address={HEAD}:6379", "--num-cpus=1"]
        options = [f"--node-ip-address={self.ip}", "--num-gpus=0", f"--object-store-memory={100 * 2**20}"]
        log = self.disk / "ray.log"
        with log.open("w") as file:
            ray = self.popen(*RAY, "start", "--block", *role, *options, stdout=file, stderr=file)
        wait_until(lambda: "Ray runtime started" in log.read_text(), ray)

    def processes(self, word=""):
        """By the node's own network, since Ray's agents write their title over the environment that holds a mark."""
        found, namespace = [], Path(f"/proc/{self.holder.pid}/ns/net").readlink()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                inside = process.pid != self.holder.pid and Path(f"/proc/{process.pid}/ns/net").readlink() == namespace
                if inside and word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self):
        kill_all(self.processes)


class Network:
    def __init__(self, folder):
        self.folder, self.mark, self.nodes = folder, uuid.uuid4().hex, []
        self.secrets = {name: secrets.token_hex(16) for name in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY")}

    def start(self):
        assert [name for name in psutil.net_if_addrs() if psutil.net_if_stats()[name].isup] == [], "run it through make"
        for words in ("link set lo up", "link add switch type bridge", "link set switch up"):
            ip(words)
        ip(f"addr add {STORAGE}/24 dev switch")
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        os.environ.update(self.secrets, AWS_ACCESS_KEY_ID="tests", AWS_EC2_METADATA_DISABLED="true")
        self._start_storage()
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "", "HF_HUB_OFFLINE": "1"}
        path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
        self.nodes = [Node(number, self.folder, os.environ | quiet | path) for number in (1, 2, 3)]
        self.head, *self.workers = self.nodes

    def _start_storage(self):
        keys = {"accessKey": "tests", "secretKey": self.secrets["AWS_SECRET_ACCESS_KEY"]}
        identities = {"identities": [{"name": "tests", "credentials": [keys], "actions": ["Admin"]}]}
        (self.folder / "s3.json").write_text(json.dumps(identities))
        (self.folder / "weed").mkdir()
        # Its parts talk to each other on loopback, so that they outlast a cut.
        command = ["weed", "server", "-dir=weed", "-ip=127.0.0.1", "-master.telemetry=false", "-volume.max=100"]
        command += ["-master.volumeSizeLimitMB=256", "-s3", "-s3.config=s3.json", f"-s3.ip.bind={STORAGE}"]
        with (self.folder / "weed.log").open("w") as log:
            weed = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | {MARK: self.mark}, stdout=log, stderr=log
            )

        def is_up():
            with contextlib.suppress(OSError):
                socket.create_connection((STORAGE, 8333), 1).close()
                options = {"endpoint_override": f"http://{STORAGE}:8333", "region": "us-east-1"}
                pyarrow.fs.S3FileSystem(**options, allow_bucket_creation=True).create_dir("bucket")
                Store(address("")).write("ready", b"yes")
                return True

        wait_until(is_up, weed)

    def upload(self, folder, name):
        store = Store(address(name))
        for path in filter(Path.is_file, folder.rglob("*")):
            store.write(str(path.relative_to(folder)), path.read_bytes())

    def submit(self, *arguments):
        """The process ends with the job, and its output is in `job.log`."""
        with (self.folder / "job.log").open("a") as log:
            return self.head.popen(sys.executable, ROOT / "cluster/submit.py", *arguments, stdout=log, stderr=log)

    def output(self):
        return (self.folder / "job.log").read_text()

    def finish(self, job):
        assert job.wait(900) == 0, self.output()[-4000:]

    @contextlib.contextmanager
    def storage_cut(self):
        ip(f"addr del {STORAGE}/24 dev switch")
        try:
            yield
        finally:
            ip(f"addr add {STORAGE}/24 dev switch")

    def end(self):
        for node in self.nodes:
            node.kill()
            node.holder.kill()
        kill_all(lambda: marked_processes(self.mark))
