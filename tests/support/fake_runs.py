"""Run folders whose checkpoints are drawn at random, to test analysis without training."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from raysearch.config.probe_plan import CORRECTED, PLAIN
from raysearch.config.sections import Data
from raysearch.config.settings import ERM, PAPER
from raysearch.corpus.check import CheckedCorpus
from raysearch.corpus.utterances import Utterance, cells_of, cross_validated, dev_utterances, in_split
from raysearch.fairness.cells import code
from raysearch.fairness.metrics import Outcomes, guessing_wf1, summarise
from raysearch.runs.figures import DevScorer, figures_to_record
from raysearch.runs.folder import RunFolder
from raysearch.runs.probes import ProbeRecord, SecondStage, as_stored
from raysearch.runs.records import FIRST_PROBE, SPEECH_WEIGHTS, Checkpoint, RunInfo, Trial, TrialEnd
from tests.support.sessions import spec_with

LABELS = ["<b>=1+1", "=cmd|$x_1$", "joy", "悲しみ"]
LANGUAGES = ["<i>de", "=en"]
ADAPTER = {"adapter_config.json": b"{}", "adapter_model.safetensors": (2).to_bytes(8, "little") + b"{}"}
PROBE_WEIGHTS = {SPEECH_WEIGHTS: ADAPTER["adapter_model.safetensors"]}
# Settings under which the probes are judged by all folds, and have a front of their own.
SEARCHED_PROBES = {
    "probes.space": {"objective.mode": ["fixed"], "objective.lambda": {"low": 0.01, "high": 1}},
    "model.linear_head": "start",
    "search.select": "no_cost",
}


def with_train(utterances):
    """An `edit` that adds a train split, of as many speakers as dev and test have together."""
    utterances += [
        replace(utterance, id=f"train{utterance.id}", speaker=f"train{utterance.speaker}", split="train")
        for utterance in utterances
    ]


class FakeRun:
    def __init__(self, folder, size=2400, settings=(), edit=lambda utterances: None, lost=(), has_second_stage=True):
        """Without a second stage, the run counts as lacking its probes, and a trial queue orders them first."""
        self.run, self.random, self.spec = RunFolder(folder), np.random.default_rng(0), spec_with(dict(settings))
        utterances = [
            Utterance(
                f"{split}{n}",
                f"/clips/{split}{n}.wav",
                LABELS[n % 4],
                ("female", "male")[n // 4 % 2],
                LANGUAGES[n // 8 % 2],
                f"{split}{n % 480 // 4}",
                split,
            )
            for split in ("dev", "test")
            for n in range(size)
        ]
        edit(utterances)
        dev, self.test = in_split(utterances, "dev"), in_split(utterances, "test")
        self.dev = dev
        self.cells, self.labels = cells_of(dev, Data()), [utterance.label for utterance in dev]
        guessing = guessing_wf1(self.cells, self.labels, self.spec.search.score)
        info = RunInfo(
            kind="search", spec=self.spec, labels=LABELS, data_fingerprint="", guessing_wf1=guessing, versions={}
        )
        self.run.create(info, CheckedCorpus(Data(), utterances, list(lost), []))
        if has_second_stage:
            self.run.probes.write_second_stage(SecondStage(is_exhausted=True))

    def answers(self, rows, women, men):
        size, truth = len(rows), code([utterance.label for utterance in rows], LABELS)
        # One for all rows, one for each class, or a pattern over the rows.
        chances = (
            np.take(chance, truth) if np.size(chance) == 4 else np.resize(chance, size) for chance in (women, men)
        )
        right = self.random.random(size) < np.where([u.gender == "female" for u in rows], *chances)
        return np.array(LABELS)[(truth + ~right * self.random.integers(1, 4, size)) % 4].tolist()

    def add_trial(self, accuracies, settings=None, ended=True, on_test=None):
        """One checkpoint for each pair of accuracies, for women and for men."""
        number = len(self.run.trials())
        settings = settings or [ERM, PAPER][number]
        self.run.add_trial(self.run.info.new_trial(number, settings))
        self._add(number, accuracies, settings, on_test)
        if ended:
            self.run.end_trial(number, TrialEnd(reason="epochs"))

    def add_heads(self, plain, corrected, on_train=(None, None)):
        """The probes that `head-plain` and `head` stand for: p10000 and p10001.

        They are all that a run's plan lists only if `model.probe.decay` is set. Else their ERM counts as unfinished.
        """
        self.add_probe(plain, PLAIN, on_train[0])
        self.add_probe(corrected, CORRECTED, on_train[1])

    def add_probe(self, accuracies, settings, on_train=None, on_test=None):
        """With a pair of accuracies, for women and for men. It returns the probe's name."""
        answers = self.answers(self.dev, *accuracies)
        if train := in_split(self.run.utterances, "train"):
            answers += self.answers(train, *(on_train or accuracies))
        return self.add_probe_with(answers, self.answers(self.test, *(on_test or accuracies)), settings)

    def add_probe_with(self, out_of_fold, on_test, settings):
        """With these answers: to dev and then train, and to test."""
        run, plan = self.run, self.run.probe_plan
        settings = PLAIN | settings
        is_answer = code(out_of_fold, LABELS)[:, None] == np.arange(len(LABELS))
        scores = as_stored(np.log(np.where(is_answer, 0.7, 0.1)))
        judged = (cross_validated if plan.is_searched else dev_utterances)(run.utterances)
        number = FIRST_PROBE + len(run.probes.records())
        trial = Trial(number=number, settings=settings, resources=self.spec.resources, role=plan.role_of(settings))
        checkpoint = Checkpoint(
            **DevScorer(judged, LABELS, self.spec).figures(scores[: len(judged)].astype(np.float32)),
            **dict.fromkeys(("evaluation", "epoch", "step", "train_loss", "seconds", "dev_seconds"), 1),
            trial=number,
            mode=settings["objective.mode"],
            lambda_=settings.get("objective.lambda", 0),
            plain=trial.role == "plain_head",
            judged_on="folds" if plan.is_searched else "dev",
            weights="refit",
            stop="epochs",
        )
        run.probes.add([ProbeRecord(trial=trial, checkpoint=checkpoint)], {checkpoint.name: scores})
        run.add_probe_weights(checkpoint.name, PROBE_WEIGHTS)
        run.test.add_predictions(checkpoint.name, pa.table({"prediction": on_test}))
        return checkpoint.name

    def _add(self, number, accuracies, settings, on_test):
        search = self.spec.search
        for evaluation, pair in enumerate(accuracies, 1):
            predictions = self.answers(self.dev, *pair)
            outcomes = Outcomes.of(self.cells, self.labels, predictions, search.class_mix)
            figures = summarise(outcomes, search.gap, search.score)
            checkpoint = Checkpoint(
                **figures_to_record(figures),
                **dict.fromkeys(("evaluation", "epoch", "step"), evaluation),
                **dict.fromkeys(("loss_gap", "dev_loss", "train_loss", "seconds", "dev_seconds"), 1),
                trial=number,
                mode=settings["objective.mode"],
                lambda_=(lambda_ := settings.get("objective.lambda", 0.1 * (evaluation - 1))),
                plain=lambda_ == 0 and settings["objective.mode"] in ("fixed", "adaptive"),
            )
            self.run.add_checkpoint(checkpoint, ADAPTER, pa.table({"prediction": predictions}), None)
            self.run.test.add_predictions(
                checkpoint.name, pa.table({"prediction": self.answers(self.test, *(on_test or pair))})
            )


def fixed(value):
    return {"objective.mode": "fixed", "objective.lambda": value, "objective.power": 2.0}


def typical_run(folder):
    """ERM is accurate and unfair, t002-e02 is fair at a small cost, and trial 3 has collapsed."""
    fake = FakeRun(folder, settings={"search.trials": 5})
    fake.add_trial([(0.5, 0.7), (0.68, 0.92), (0.62, 0.9)])
    fake.add_trial([(0.5, 0.7), (0.71, 0.83)])
    fake.add_trial([(0.5, 0.6), (0.74, 0.74), (0.6, 0.8)], fixed(0.3))
    fake.add_trial([(0.25, 0.25), (0.3, 0.3)], fixed(3.0))
    fake.add_trial([(0.5, 0.7)], fixed(0.1), ended=False)
    return fake.run
