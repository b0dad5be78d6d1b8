"""Nodes that differ, under a head that has no room for a worker."""

import json
import sys

import pytest

from tests.search import fake_gpus
from tests.support import loopback_nodes

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not loopback_nodes.is_possible():
        pytest.skip("it needs a network namespace, and so root")
    with loopback_nodes.bare_head(tmp_path_factory.mktemp("nodes")) as started:
        yield started


def succeeded(done):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_each_rank_of_a_trial_starts_on_the_gpu_that_ray_gave_it(cluster):
    with cluster.node(2, cpus=2, gpus=2):
        output = succeeded(cluster.run(sys.executable, "-m", fake_gpus.__name__, cluster.address))
    ranks = json.loads(next(line for line in output.splitlines() if line.startswith("[{")))
    assert sorted(rank["given"] for rank in ranks) == ["0", "1"]
    for rank in ranks:
        assert (rank["visible"], rank["backend"]) == (["0", "1"], "nccl")
        assert rank["current"] == rank["deepspeed"] == rank["given"]
