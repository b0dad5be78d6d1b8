"""Searches under Ray's autoscaler and under Slurm, each in a network with no way out. Slurm must be installed."""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from raysearch import workflows
from raysearch.runs.folder import RunFolder
from tests.support.cluster import wait_until
from tests.support.corpus import ROOT
from tests.support.network import HEAD, RAY, Node, ip
from tests.support.sessions import as_flags

FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


@pytest.fixture(scope="module")
def switch():
    assert [name for name, link in psutil.net_if_stats().items() if link.isup] == [], "run it through make"
    for words in ("link set lo up", "link add switch type bridge", "link set switch up"):
        ip(words)
    ip("addr add 10.77.0.254/24 dev switch")


@pytest.fixture
def new_node(switch, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "", "HF_HUB_OFFLINE": "1"}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    nodes = []

    def make(number, **more):
        nodes.append(Node(number, tmp_path, environment | more))
        return nodes[-1]

    yield make
    for node in nodes:
        node.kill()
        ip(f"link del {node.link}")
        node.holder.kill()


def assert_reported(run, trials):
    status = workflows.status(run)
    assert (status["state"], status["done"], status["failed"]) == ("finished", trials, [])
    assert status["front"][0]["checkpoint"] in (run / "report.html").read_text()


def empty_cluster(new_node, tmp_path, head_cpus=0, **resources):
    """Its head. The autoscaler may start two workers."""
    head_id = "f" * 51 + "00000"  # as Ray's fake provider names it
    fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    ids = dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), head_id)
    head = new_node(1, RAY_AUTH_TOKEN=secrets.token_hex(16), RAY_NODE_TYPE_NAME="ray.head.default", **fake, **ids)
    worker = {
        "resources": {"CPU": 1, "object_store_memory": 100 * 2**20} | resources,
        "min_workers": 0,
        "max_workers": 2,
    }
    kinds = {"ray.head.default": {"resources": {"CPU": head_cpus}, "max_workers": 0}, "worker": worker}
    config = {
        "cluster_name": "fake",
        "max_workers": 2,
        # By its own name, `fake_multinode`, it needs a file of defaults that Ray's wheel leaves out.
        "provider": {
            "type": "external",
            "module": FAKE_PROVIDER,
            "head_node_id": head_id,
            "gcs_address": f"{HEAD}:6379",
        }
        | dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
        "available_node_types": {name: kind | {"node_config": {}} for name, kind in kinds.items()},
        "head_node_type": "ray.head.default",
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config |= {f"{name}_commands": [] for name in commands}
    (tmp_path / "cluster.yaml").write_text(json.dumps(config))
    options = ["--head", f"--num-cpus={head_cpus}", f"--node-ip-address={HEAD}"]
    options.append(f"--autoscaling-config={tmp_path}/cluster.yaml")
    with (tmp_path / "ray.log").open("w") as log:
        ray = head.popen(*RAY, "start", "--block", *options, stdout=log, stderr=log)
    wait_until(lambda: "Ray runtime started" in (tmp_path / "ray.log").read_text(), ray)
    return head


def submitted(head, tmp_path, settings):
    """With nothing uploaded: the fake nodes share a disk, and each would replace the others' copy."""
    search = [sys.executable, "-m", "raysearch", "search", "cpu", "--out", str(tmp_path / "run"), *as_flags(settings)]
    (tmp_path / "job.sh").write_text(shlex.join(search))
    submit = [*RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--", "sh", tmp_path / "job.sh"]
    job = head.popen(*submit, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return job.communicate(timeout=400)[0], job.returncode


@pytest.mark.parametrize(("head_cpus", "settings"), [(0, {}), (1, {"resources__gpus_per_worker": 1})])
def test_a_search_waits_for_a_gpu_and_refuses_one_that_torch_cannot_use(new_node, tiny, tmp_path, head_cpus, settings):
    output, failed = submitted(empty_cluster(new_node, tmp_path, head_cpus, GPU=1), tmp_path, tiny(**settings))
    assert failed and "at a time on GPUs" in output and "Ray gave a worker a GPU, but torch" in output, output


def test_a_search_grows_an_empty_cluster(new_node, tiny, tmp_path):
    head = empty_cluster(new_node, tmp_path)
    output, failed = submitted(head, tmp_path, tiny(search__trials=6, train__batch_size=2))
    assert not failed and "No node has room for a trial yet" in output, output
    assert len(head.processes("raylet/raylet")) == 3
    assert_reported(tmp_path / "run", 6)


@pytest.mark.skipif(not shutil.which("slurmctld"), reason="install slurmctld, slurmd, slurm-client and munge")
def test_the_slurm_script_runs_a_search_on_two_nodes(new_node, tiny, tmp_path):
    nodes = [new_node(number, SLURM_CONF=str(tmp_path / "slurm.conf")) for number in (1, 2)]
    head, munge = nodes[0], tmp_path / "munge"
    (tmp_path / "hosts").write_text(
        "127.0.0.1 localhost\n"
        + "".join(f"{node.ip} {node.link}\n" for node in nodes)
        + f"127.0.1.1 {socket.gethostname()}\n"
    )
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{socket.gethostname()}({head.ip})",
        "AuthInfo": f"socket={munge}",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "MpiDefault": "none",
        "SlurmdParameters": "config_overrides",
        "StateSaveLocation": "/mnt/tmp",
        "SlurmdSpoolDir": "/mnt/tmp/spool",
        "SlurmctldPidFile": "/mnt/slurmctld.pid",
        "SlurmdPidFile": "/mnt/slurmd.pid",
        "NodeName": "node[1-2] CPUs=1",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    (tmp_path / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (tmp_path / "key").write_bytes(secrets.token_bytes(128))
    files = [f"--{name}-file={munge}.{name}" for name in ("pid", "seed")]
    with (tmp_path / "slurm.log").open("w") as log:
        output = {"stdout": log, "stderr": log}
        daemon = head.popen("munged", "-Ff", f"--socket={munge}", f"--key-file={tmp_path}/key", *files, **output)
        wait_until(munge.exists, daemon)
        for node in nodes:
            node.run("mount", "--bind", tmp_path / "hosts", "/etc/hosts")
        daemon = head.popen("slurmctld", "-D", **output)
        for node in nodes:
            node.popen("slurmd", "-D", "-N", node.link, **output)
    wait_until(lambda: head.popen("sinfo", stdout=subprocess.PIPE).communicate()[0].count("2   idle") == 1, daemon, 60)
    # These machines have no GPU, and one core each.
    script = (ROOT / "cluster/slurm.sh").read_text().replace("#SBATCH --gpus-per-node=4\n", "")
    (tmp_path / "slurm.sh").write_text(script)
    sbatch = ["sbatch", "--wait", "--cpus-per-task=1", f"--output={tmp_path}/job.log", tmp_path / "slurm.sh"]
    head.run(*sbatch, "cpu", "--out", tmp_path / "run", *as_flags(tiny(search__trials=6, train__batch_size=2)))
    assert_reported(tmp_path / "run", 6)
    workers = {checkpoint.worker.partition("/")[0] for checkpoint in RunFolder(tmp_path / "run").checkpoints()}
    assert workers == {node.ip for node in nodes}
