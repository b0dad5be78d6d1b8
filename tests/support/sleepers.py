"""A search on real Tune in which the workers sleep, and then write a checkpoint with made-up figures."""

import os
import time

import numpy as np
import pyarrow as pa

from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint
from raysearch.search.runtime.trainable import ResidentTrial
from raysearch.search.runtime.worker import Link
from raysearch.search.runtime.worker_group import WorkerGroup
from tests.support.fake_runs import LABELS


class Sleepers(WorkerGroup):
    """One thread of the trial's actor, in place of Ray Train's workers. A trial's `train.warmup_steps` are the
    milliseconds that it sleeps for each evaluation, on average."""

    def survives(self, run, link, trial):
        return True

    def wf1(self, trial, random):
        return random.normal(60, 5)

    def _run(self):
        run = RunFolder(self._job.run)
        link, train, size = Link(self._job.mailboxes, self._name, 0, run), run.info.spec.train, len(run.utterances) // 2
        while order := link.next_order():
            for evaluation in range(order.after + 1, train.epochs + 1):
                random = np.random.default_rng([order.trial, evaluation])
                time.sleep(slept := train.warmup_steps / 1000 * random.uniform(0.5, 1.5))
                if evaluation == 2 and not self.survives(run, link, order.trial):
                    return
                wf1, gap = self.wf1(order.trial, random), random.gamma(4, 1.5)
                gaps = ("avg_gap", "gap", "worst_language_gap", "worst_recall_gap", "loss_gap")
                checkpoint = Checkpoint(
                    **dict.fromkeys(("evaluation", "epoch", "step"), evaluation),
                    **dict.fromkeys(("wf1", "acc"), wf1),
                    **dict.fromkeys(gaps, gap),
                    **dict.fromkeys(("lambda", "dev_loss", "train_loss", "dev_seconds"), 0),
                    trial=order.trial,
                    mode="fixed",
                    plain=True,
                    measure="avg_gap",
                    observed={"wf1": wf1, "avg_gap": gap},
                    seconds=slept,
                    worker=str(os.getpid()),
                    stop="epochs" if evaluation == train.epochs else None,
                )
                predictions = pa.table({"prediction": random.choice(LABELS, size)})
                run.add_checkpoint(checkpoint, {"adapter_config.json": b"{}"}, predictions, None)
                if not link.report(checkpoint):
                    break

    def close(self):
        self.order(None)


class SleepingTrial(ResidentTrial):
    group_class = Sleepers
