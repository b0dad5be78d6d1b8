"""All that a run's records say. The commands, the report, the card, the tables and the plots read this one object."""

import functools
from pathlib import Path

from raysearch.corpus.answers import probabilities_in
from raysearch.corpus.folds import REFIT
from raysearch.errors import UserError
from raysearch.fairness.calibration import Calibration, group_calibrations
from raysearch.results.choice import current_choice
from raysearch.results.claims.validity import current_verdict
from raysearch.results.claims.verdicts import Tested, Verdict
from raysearch.results.front import Point, Stage, stage_of
from raysearch.results.split_metrics import Assessed, AssessedFront, SplitMetrics, judged_front
from raysearch.results.status import Status, run_status
from raysearch.results.study.study import Study, study_of
from raysearch.results.view import AS_SEARCHED, View
from raysearch.results.wording import first_answer_text
from raysearch.results.words import modality_text
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.records import Choice

_ROLES = {"erm": "erm", "paper": "paper", "head": "head", "head-plain": "plain_head"}  # by the name that a user types


class Results:
    """A run's results, as they were when this object was made.

    `front` and `dev` belong to one stage, which by default is the stage that has the run's choice. `dev` holds the
    utterances that the front is judged on. Both are measured in `view`, which by default is the search's own.
    """

    def __init__(
        self,
        run: RunFolder,
        view: View = AS_SEARCHED,
        min_wf1: float | None = None,
        with_groups: bool = False,
        stage: Stage | None = None,
    ) -> None:
        self.run = run
        self.spec = run.info.spec
        self._view = view.with_bands(run)
        self._min_wf1 = min_wf1
        if stage is None and stage_of(run) == "probes" and run.checkpoints():
            stage = stage_of(run, self.choice.checkpoint)
        self.stage = stage or stage_of(run)
        self.front, self.dev = judged_front(run, self._view, min_wf1, with_groups, self.stage)

    @classmethod
    def open(cls, location: str | Path, trust_code: bool = False, measure: str | None = None) -> "Results":
        return cls(RunFolder.open(location, trust_code), View.of(measure))

    @classmethod
    def with_checkpoint(
        cls, run: RunFolder, name: str | None, view: View = AS_SEARCHED, with_groups: bool = False
    ) -> "Results":
        """Return the results of the stage that has the checkpoint `name`, or else the run's choice."""
        stage = stage_of(run, name) if name and name not in ("erm", "paper") else None
        return cls(run, view, with_groups=with_groups, stage=stage)

    @functools.cached_property
    def trials(self) -> "Results":
        """The results of the stage that has the fine-tuned trials."""
        if self.stage == "trials":
            return self
        trials = Results(self.run, self._view, self._min_wf1, stage="trials")
        trials.choice = self.choice
        return trials

    @property
    def first_answer(self) -> str:
        answer = first_answer_text(self.front, self.choice.checkpoint, self.run.location)
        return "\n".join(filter(None, (modality_text(self.run), answer)))

    @functools.cached_property
    def status(self) -> Status:
        return run_status(self.run)

    @functools.cached_property
    def summary(self) -> AssessedFront:
        """The front and the references, each with its intervals, its harm and its paired differences."""
        summary = self.dev.front_summary(self.front)
        if self.stage == "trials" or not self.trials.front.by_trial():
            return summary
        return summary.model_copy(update={"fine_tuned": self.trials.summary})

    @functools.cached_property
    def study(self) -> Study:
        return study_of(self.run, self._view)

    @functools.cached_property
    def choice(self) -> Choice:
        """The run's choice, whatever the view here. Its `checkpoint` is empty if there is none to choose."""
        return current_choice(self.run)

    @property
    def chosen(self) -> Point | None:
        return next((row for row in self.front.rows if row.name == self.choice.checkpoint), None)

    def row(self, name: str | None) -> Point:
        """Return a checkpoint by its name or by a role such as `erm`. With no name, return the run's choice."""
        if name is None:
            if self.chosen is None:
                raise UserError(f"{self.run.location}: {self.choice.reason} Name one with --checkpoint.")
            return self.chosen
        if name in _ROLES:
            reference = self.front.reference(_ROLES[name])
            if reference is None:
                raise UserError(f"{self.run.location} has no trial with the role {name}.")
            return reference
        checkpoint = self.run.checkpoint(name)
        as_recorded = Point.of(checkpoint, self.run.trial(checkpoint.trial))
        return next((row for row in self.front.rows if row.name == name), as_recorded)

    def assessed(self, row: Point) -> Assessed:
        return self.dev.assessed(row, self.front)

    @property
    def compared(self) -> dict[str, Point]:
        """The choice and its references, by their titles. ERM and the paper's settings are of the choice's kind."""
        erm = self.front.baseline(self.chosen) if self.chosen else self.front.reference("erm")
        paper = self.front.reference("paper", only_after_objective_acts=True)
        rows = {
            "ERM": erm,
            "The paper's settings": paper if paper and erm and paper.is_probe == erm.is_probe else None,
            "The corrected probe": self.front.reference("head"),
            "Chosen": self.chosen,
        }
        return {title: row for title, row in rows.items() if row}

    @functools.cached_property
    def claims(self) -> list[Verdict]:
        """The current verdict on every claim that was tested, oldest first."""
        uses = [use for use in self.run.test.uses() if use.command == "confirm" and use.result]
        verdicts = [current_verdict(use, self.run) for use in uses]
        return [verdict for verdict in verdicts if verdict.tested]

    @property
    def verdict(self) -> Verdict | None:
        """The verdict to lead with.

        A finding comes before an exploratory result, then a verdict on the run's choice, and then the latest.
        """
        chosen = self.choice.checkpoint

        def priority(verdict: Verdict) -> tuple[bool, bool]:
            return not verdict.exploratory, verdict.subject == chosen

        return max(reversed(self.claims), key=priority, default=None)

    def verdicts(self, row: Point) -> list[tuple[Verdict, Tested]]:
        """Return each verdict for which this checkpoint was tested, with the checkpoint's figures in that test."""
        return [
            (verdict, tested) for verdict in self.claims for tested in verdict.tested if tested.checkpoint == row.name
        ]

    def findings(self, row: Point) -> dict[str, list[str]]:
        """Return the claims that were tested for this checkpoint, grouped by their outcome."""
        confirmed: list[Verdict] = []
        unconfirmed: list[Verdict] = []
        for verdict, tested in self.verdicts(row):
            if tested.passed and verdict.confirmed:
                confirmed.append(verdict)
            else:
                unconfirmed.append(verdict)
        partly_shown = [verdict for verdict in unconfirmed if verdict.rungs_shown]
        supported = {verdict.claim for verdict in confirmed}
        supported.update(rung for verdict in confirmed + partly_shown for rung in verdict.rungs_shown)
        unsupported = [_unsupported_part(verdict, supported) for verdict in unconfirmed]
        return {
            "confirmed": [verdict.claim for verdict in confirmed],
            "not_confirmed": list(dict.fromkeys(filter(None, unsupported))),
            "shown": [str(verdict.shown) for verdict in partly_shown],
        }

    @functools.cached_property
    def calibrations(self) -> dict[str, dict[str, Calibration]]:
        """Each group's calibration on dev, for the compared checkpoints whose predictions have probabilities."""
        by_title = {}
        dev = SplitMetrics.of_dev(self.run)
        for title, row in self.compared.items():
            probabilities = probabilities_in(self.run.dev_predictions(row.name))
            if not probabilities.size:
                continue
            by_group = group_calibrations(dev.outcomes(row.name), probabilities)
            if by_group:
                by_title[title] = by_group
        return by_title


def _unsupported_part(verdict: Verdict, supported: set[str]) -> str | None:
    """Return what a verdict leaves unconfirmed, in words that deny no `supported` claim or rung."""
    parts = [rung.claim for rung in verdict.ladder] or [verdict.claim]
    if supported.isdisjoint(parts):
        return verdict.claim
    if verdict.exploratory:
        return next((part for part in parts if part not in supported), None)
    failed = next(part for part in parts if part not in verdict.rungs_shown)
    return f"{failed}, on another set of clips" if failed in supported else failed


def missing_refits(run: RunFolder) -> dict[int, int]:
    """Return the refits that `confirm` needs and that are not trained yet, in a search with folds.

    The result maps a trial's number to the last evaluation that is wanted.
    """
    if not run.has_folds or run.info.kind != "search":
        return {}
    results = Results(run)
    refit = FoldRun(run, REFIT)
    rows = (results.front.baseline(results.chosen), results.chosen)
    wanted = sorted((row.trial, row.evaluation) for row in rows if row and not row.is_probe)
    return {trial: evaluation for trial, evaluation in wanted if len(refit.checkpoints_of(trial)) < evaluation}
