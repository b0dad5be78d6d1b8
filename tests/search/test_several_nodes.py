"""Nodes that differ, under a head that has no room for a worker."""

import contextlib
import json
import shutil
import sys

import pytest

from raysearch import workflows
from raysearch.runs.folder import RunFolder
from raysearch.search.runtime.device_errors import MAX_IN_A_ROW
from tests.search import fake_gpus
from tests.support import loopback_nodes
from tests.support.cluster import RAYSEARCH
from tests.support.corpus import ROOT
from tests.support.messages import mentions
from tests.support.network import RAY
from tests.support.sessions import as_flags

pytestmark = pytest.mark.thorough

OWN_BACKBONE = """
import os
from raysearch.model.composed import Composed

class Mine(Composed):
    def load(self, with_encoder, weights=True):
        parts = super().load(with_encoder, weights)
        with open({notes!r}, "a") as notes:
            print(os.environ.get("WHERE", "the caller"), file=notes)
        return parts
"""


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


@pytest.fixture
def search(cluster, tiny, spec_path, tmp_path):
    def run(**settings):
        flags = as_flags(tiny(**{"search__trials": 3, "train__epochs": 1} | settings))
        return cluster.raysearch("search", spec_path, "--out", tmp_path / "run", *flags, "--json")

    return run


def trained_on(run):
    return {checkpoint.worker.partition("/")[0] for checkpoint in RunFolder(run).checkpoints() if checkpoint.worker}


def without_library(name, folder):
    """The variables of a node that lacks it."""
    (folder / name).mkdir()
    (folder / name / "sitecustomize.py").write_text(f"import sys\nsys.modules[{name!r}] = None\n")
    return {"PYTHONPATH": f"{folder / name}:{ROOT}"}


def test_a_node_that_lacks_the_model_is_named_once_and_costs_no_trial(cluster, search, models, tmp_path):
    with cluster.node(2), cluster.node(3, without=[models["composed"]["model.lm"]]):
        done = search()
    status = json.loads(succeeded(done))
    assert (status["state"], status["failed"], trained_on(tmp_path / "run")) == ("finished", [], {"127.0.0.2"})
    (warning,) = (line for line in done.stderr.splitlines() if "cannot work" in line)
    assert warning.startswith("Warning: Node 127.0.0.3 ") and "config.json" in warning


def test_with_no_node_that_can_work_a_search_stops_with_each_cause_and_resumes(cluster, search, manifest, tmp_path):
    (tmp_path / "full").mkdir()
    faults = {
        "can no longer be read": {"without": [manifest.parent], "RAYSEARCH_CACHE": str(tmp_path / "empty")},
        "No space left": {"without": [tmp_path / "full"], "RAYSEARCH_CACHE": str(tmp_path / "full")},
        "import of deepspeed halted": without_library("deepspeed", tmp_path),
    }
    with contextlib.ExitStack() as nodes:
        for number, differences in enumerate(faults.values(), 2):
            nodes.enter_context(cluster.node(number, **differences))
        done = search(search__trials=4)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    lines = done.stderr.partition("no node is left for a trial")[2].splitlines()
    for number, cause in enumerate(faults, 2):
        assert any(line.startswith(f"Node 127.0.0.{number} ") and cause in line for line in lines), done.stderr
    assert not workflows.status(tmp_path / "run")["failed"]
    with cluster.node(5):
        status = json.loads(succeeded(search(search__trials=4)))
    assert (status["state"], status["failed"], status["earlier_failures"]) == ("finished", [], [])


def test_a_gpu_that_torch_cannot_use_and_a_node_on_which_no_worker_starts(cluster, search, tmp_path):
    with cluster.node(2, gpus=1), cluster.node(3, gpus=1, **without_library("pydantic", tmp_path)):
        done = search()
    causes = {line.split()[1]: line for line in done.stderr.splitlines() if line.startswith("Node ")}
    assert done.returncode == 1 and not workflows.status(tmp_path / "run")["failed"]
    assert "Ray gave a worker a GPU, but torch" in causes["127.0.0.2"] and "pydantic" in causes["127.0.0.3"], causes


def test_a_trials_own_model_fails_it_if_no_node_has_it_and_else_counts_against_the_node(
    cluster, search, models, tmp_path
):
    nowhere, somewhere = (shutil.copytree(models["composed"]["model.lm"], tmp_path / name) for name in "ab")
    # With a worker on each node, every trial meets the node that lacks its model.
    layout = {"resources__workers_per_trial": 2, "search__trials": 4}
    with cluster.node(2, without=[nowhere]), cluster.node(3, without=[nowhere, somewhere]):
        done = search(**layout, search__include=[{"model.lm": str(nowhere)}, {"model.lm": str(somewhere)}])
    failed = workflows.status(tmp_path / "run")["failed"]
    assert [(end["trial"], str(nowhere) in end["cause"]) for end in failed] == [(2, True)], done.stderr
    (fault,) = (line for line in done.stderr.splitlines() if "cannot work" in line)
    assert fault.startswith("Node 127.0.0.3 ") and str(somewhere) in fault


def test_a_job_confirms_on_a_node_that_has_the_model_with_the_users_own_code(cluster, tiny, models, manifest, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "mine.py").write_text(OWN_BACKBONE.format(notes=str(tmp_path / "loads")))
    flags = as_flags(tiny(model__backbone="mine:Mine", train__epochs=1))
    succeeded(cluster.run(*RAYSEARCH, "train", "cpu", "--out", tmp_path / "run", *flags, cwd=project))
    (tmp_path / "loads").unlink()
    confirm = ["confirm", "--max-gap=90", "--checkpoint=t000-e01", "--trust-code", "--json"]
    here = shutil.copytree(tmp_path / "run", tmp_path / "here")
    submit = [*RAY, "job", "submit", f"--address={cluster.dashboard}", f"--working-dir={project}", "--"]
    with cluster.node(2, without=[models["composed"]["model.lm"]]), cluster.node(3, WHERE="node 3"):
        succeeded(cluster.run(*submit, "raysearch", *confirm, tmp_path / "run"))
    assert set((tmp_path / "loads").read_text().splitlines()) == {"node 3"}
    succeeded(cluster.run(*RAYSEARCH, *confirm, here, cwd=project))
    assert "the caller" in (tmp_path / "loads").read_text()
    assert RunFolder(tmp_path / "run").test.predictions("t000-e01") == RunFolder(here).test.predictions("t000-e01")


def test_evaluate_tries_each_node_and_names_their_faults(cluster, models, manifest, tmp_path):
    flags = as_flags(models["qwen2-audio"] | {"data.speech_only": False})
    deaf = {"without": [manifest.parent], "RAYSEARCH_CACHE": str(tmp_path)}
    with cluster.node(2, **deaf), cluster.node(3, without=[models["qwen2-audio"]["model.name"]]):
        done = cluster.raysearch("evaluate", "cpu", manifest, *flags)
    causes = {line.split()[1]: line for line in done.stderr.splitlines() if line.startswith("Node ")}
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert "can no longer be read" in causes["127.0.0.2"] and "config.json" in causes["127.0.0.3"]


def test_a_node_whose_gpu_keeps_failing_is_left_out_and_costs_no_trial(cluster, search, tmp_path):
    with cluster.node(2, GPU_IS_OCCUPIED="1"):
        done = search(model__backbone="tests.search.occupied:OnAnOccupiedGpu")
    (cause,) = (line for line in done.stderr.splitlines() if line.startswith("Node "))
    assert done.returncode == 1 and mentions(cause, MAX_IN_A_ROW, "OutOfMemoryError"), done.stderr
    assert not workflows.status(tmp_path / "run")["failed"]
