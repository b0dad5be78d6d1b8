"""Searches that lose workers, nodes, their driver, their head, a link, their storage and their disk."""

import itertools
import os
import random
import subprocess
import time

import psutil
import pytest
import safetensors.numpy

from raysearch import workflows
from raysearch.errors import UserError
from raysearch.results.results import missing_refits
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import folds_of
from tests.support.cluster import RAYSEARCH, wait_until
from tests.support.network import address, ip, kill_all
from tests.support.sessions import as_flags

SEED, KILLS = int(os.environ.get("FAULT_SEED", "0")), int(os.environ.get("FAULT_KILLS", "100"))
FIGURES = ("step", "lambda", "wf1", "avg_gap", "loss_gap", "train_loss", "dev_loss", "stop")
# A state is saved every few steps, so that kills also meet states from the middle of an epoch.
SMALL = {"train__epochs": 4, "train__batch_size": 4, "resources__checkpoint_minutes": 0.002}
SMALL |= {"train__learning_rate": 0.005, "search__early_stopping": True}


def figures(rows):
    return [[row[name] for name in FIGURES] for row in rows]


class Story:
    """One search, sent again whenever its job has died, as its user or KubeRay would."""

    def __init__(self, network, search, name, **settings):
        self.network, self.run, self.random = network, RunFolder(address(name)), random.Random(f"{SEED} {name}")
        self.submit = lambda: search(name, **SMALL | settings)
        self.job, self.caught_saving = self.submit(), 0

    def wait_for_progress(self):
        """False once the search has finished."""
        wanted, deadline = len(self.recorded()) + self.random.randint(1, 3), time.monotonic() + 400
        while len(self.recorded()) < wanted and self.job.poll() is None:
            assert time.monotonic() < deadline, self.network.output()[-4000:]
            time.sleep(0.3)
        time.sleep(self.random.uniform(0, 0.5))
        assert self.job.poll() in (None, 0), self.network.output()[-4000:]
        return self.job.poll() is None and len(self.run.trial_ends()) < self.run.plan.budget

    def strike(self, fault):
        """False if there was no worker to hit. One may end at any moment, when Tune gives up a slot."""
        try:
            return getattr(self, fault)() is not False
        except psutil.NoSuchProcess:
            return False

    def a_worker(self):
        """The one that saved last. Any other may be starting, and three deaths at one place rightly fail a trial."""
        address = max(self.recorded(), key=lambda checkpoint: checkpoint.recorded).worker.partition("/")[0]
        nodes = sorted(self.network.workers, key=lambda node: node.ip != address)
        return [process for node in nodes for process in node.processes("RayTrainWorker")][:1]

    def recorded(self):
        parts = folds_of(self.run) if self.run.exists() else []
        return [checkpoint for part in parts or [self.run] for checkpoint in part.checkpoints()]

    def half_saved(self):
        recorded = [*self.run.checkpoints(), *self.run.probes.checkpoints()]
        return set(self.run.store.names("checkpoints")) - {checkpoint.name for checkpoint in recorded}

    def save(self):
        """Let a worker run in slices shorter than a save, and kill it between the files of a checkpoint."""
        deadline, workers, before = time.monotonic() + 15, self.a_worker(), self.half_saved()
        while workers and time.monotonic() < deadline:
            workers[0].resume()
            time.sleep(self.random.uniform(0, 0.03))
            workers[0].suspend()
            if (begun := self.half_saved() - before) and (time.sleep(1) or begun & self.half_saved()):
                self.caught_saving += 1
                break
        for worker in workers:
            worker.kill()
        return bool(workers)

    def worker(self):
        return bool([process.kill() for process in self.a_worker()])

    def hang(self):
        return bool([process.suspend() for process in self.a_worker()])

    def node(self):
        node = self.random.choice(self.network.workers)
        node.kill()
        node.start_ray()

    def driver(self):
        kill_all(lambda: self.network.head.processes("-m raysearch search"))
        self.job.wait(120)
        self.job = self.submit()

    def head(self):
        self.network.head.kill()
        time.sleep(2)
        for node in self.network.nodes:  # without their head, the others would end after a minute
            node.kill()
        for node in self.network.nodes:
            node.start_ray()
        self.job = self.submit()

    def link(self):
        node = self.random.choice(self.network.workers)
        ip(f"link set {node.link} down")
        time.sleep(15)
        ip(f"link set {node.link} up")

    def storage(self):
        with self.network.storage_cut():
            time.sleep(30)

    def finish(self):
        """Nothing that was ever seen recorded is lost or changed, and all of it can be read."""
        self.network.finish(self.job)
        run = RunFolder.open(self.run.location)
        ends, budget = run.trial_ends(), run.plan.budget
        assert [trial.number for trial in run.trials()] == sorted(ends) == list(range(budget))
        assert [end.cause for end in ends.values() if end.cause] == []
        assert len({str(trial.settings) for trial in run.trials()}) == budget
        assert figures(c.as_json() for c in self.run.checkpoints()) == figures(c.as_json() for c in run.checkpoints())
        assert self.run._checkpoints.keys() == run._checkpoints.keys()
        front = {row["checkpoint"] for row in workflows.front(run.location)["front"]}
        for checkpoint in run.checkpoints():
            assert len(run.dev_predictions(checkpoint.name)) == 101
            try:
                assert safetensors.numpy.load(run.adapter(checkpoint.name)["adapter_model.safetensors"])
            except UserError:
                assert checkpoint.trial > 1 and checkpoint.name not in front
        return run


@pytest.fixture(scope="module")
def cluster(network):
    for node in network.nodes:
        node.start_ray()
    return network


def test_every_search_ends_as_if_undisturbed(cluster, search, tmp_path):
    kills = ["worker"] * 58 + ["save"] * 24 + ["node"] * 11 + ["driver"] * 5 + ["head"] * 2
    kills = [kills[number * len(kills) // KILLS] for number in range(KILLS)]
    faults, caught_saving = [*kills, *["link"] * 4, "storage", "hang"], 0
    random.Random(SEED).shuffle(faults)
    for number in itertools.count():
        story = Story(cluster, search, f"faults-{number}", search__trials=40, resources__hang_minutes=1)
        while faults and story.wait_for_progress():
            print(time.strftime("%X"), len(faults), faults[-1], story.caught_saving, flush=True)
            if story.strike(faults[-1]):
                faults.pop()
        run, caught_saving = story.finish(), caught_saving + story.caught_saving
        for trial in run.trials():
            recorded = [checkpoint.as_json() for checkpoint in run.checkpoints_of(trial.number)]
            again = workflows.replay(run.location, trial.number, tmp_path / f"{number}-{trial.number}")["evaluations"]
            stopped = run.trial_ends()[trial.number].reason in ("dominated", "collapsed")
            assert figures(recorded) == figures(again[: len(recorded)] if stopped else again)
        if not faults:
            break
    assert caught_saving >= KILLS / 20


def test_a_search_with_folds_ends_as_if_undisturbed(cluster, search, tmp_path):
    story = Story(cluster, search, "folds", data__folds=3, search__trials=4)
    for fault in ("worker", "driver", "node", "worker"):
        assert story.wait_for_progress()
        story.strike(fault)
    cluster.finish(story.job)
    run = RunFolder.open(story.run.location)
    assert [end.cause for end in run.trial_ends().values()] == [None] * 4 and not missing_refits(run)
    for fold, trial in itertools.product(folds_of(run), range(4)):
        if recorded := [checkpoint.as_json() for checkpoint in fold.checkpoints_of(trial)]:
            again = workflows.replay(run.location, trial, tmp_path / f"{fold.fold}-{trial}", fold=fold.fold)
            assert figures(recorded) == figures(again["evaluations"])
        assert recorded or run.trial_ends()[trial].reason in ("dominated", "collapsed")


def test_a_zero_3_trial_across_nodes_ends_as_if_undisturbed(cluster, search):
    settings = {"resources__workers_per_trial": 2, "resources__zero_stage": 3, "search__trials": 2, "train__epochs": 8}
    calm = Story(cluster, search, "calm", **settings).finish()
    story = Story(cluster, search, "spanning", **settings)
    for fault in ("worker", "node"):
        assert story.wait_for_progress()
        story.strike(fault)
    assert figures(c.as_json() for c in story.finish().checkpoints()) == figures(
        c.as_json() for c in calm.checkpoints()
    )


def test_a_full_disk_stops_the_search_cleanly_and_it_resumes(network, tiny, spec_path, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], check=True)
    run = RunFolder(disk / "run")
    command = [*RAYSEARCH, "search", spec_path, "--out", run.location, *as_flags(tiny(search__trials=12, **SMALL))]
    search = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: run.checkpoints()[3:], search)
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=1M"], capture_output=True)
    error = search.communicate(timeout=300)[1]
    assert (search.returncode, "No space left" in error, "Traceback" in error) == (1, True, False), error
    status, kept = workflows.status(run.location), run.checkpoints()
    assert (status["state"], status["failed"]) == ("interrupted", [])
    (disk / "filler").unlink()
    subprocess.run(command, check=True)
    status = workflows.status(run.location)
    assert (status["state"], status["done"], status["failed"]) == ("finished", 12, [])
    assert all(checkpoint == RunFolder(run.location).checkpoint(checkpoint.name) for checkpoint in kept)
