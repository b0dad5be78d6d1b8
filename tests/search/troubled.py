"""A search of sleeping workers in which most trials meet some trouble. It runs as a program: ADDRESS RUN."""

import sys
import time
from unittest import mock

from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.search.runtime.connection import ray_cluster
from raysearch.search.runtime.mailboxes import Heartbeat
from raysearch.search.runtime.retries import MAX_DEATHS
from raysearch.search.runtime.trainable import ResidentTrial
from raysearch.search.runtime.tuning import run_trials
from tests.support.sleepers import Sleepers

DIES_TWICE, ALWAYS_DIES, LOSES_NODES, HANGS_ONCE, COLLAPSES = range(2, 7)
FAULTS = {DIES_TWICE: MAX_DEATHS - 1, ALWAYS_DIES: 99, LOSES_NODES: MAX_DEATHS + 1, HANGS_ONCE: 1}


class Troubled(Sleepers):
    def wf1(self, trial, random):
        return 10 if trial == COLLAPSES else 60 + trial

    def survives(self, run, link, trial):
        so_far = len(run.store.names(f"faults/{trial}"))
        if so_far >= FAULTS.get(trial, 0):
            return True
        run.store.write(f"faults/{trial}/{so_far}", b"")
        if trial == LOSES_NODES:
            link.send(Heartbeat("a node that has gone"))
        time.sleep(600 * (trial == HANGS_ONCE))
        return False


class TroubledTrial(ResidentTrial):
    group_class = Troubled


class FailingLogger:
    def __getattr__(self, hook):
        return mock.Mock(side_effect=RuntimeError("its server is away") if hook == "on_trial_result" else None)


if __name__ == "__main__":
    from tests.search import troubled  # under this name, the actors can import it

    run = RunFolder.open(sys.argv[2])
    logged = run.info.spec.with_settings({"search.callbacks": {"tests.search.troubled.FailingLogger": {}}})
    run.write_info(run.info.model_copy(update={"spec": logged}))
    run.derived.write_study = run.derived.write_curve = mock.Mock(side_effect=ValueError("it is broken"))
    with run.derived.log_file() as log, ray_cluster(sys.argv[1], run.info.spec.resources):
        run_trials(run, [], log, print, ignore, ignore, troubled.TroubledTrial)
