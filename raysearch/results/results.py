"""All that a run's records say. The commands, the report, the card, the tables and the plots read this one object."""

import functools
from pathlib import Path

from raysearch.corpus.folds import REFIT
from raysearch.corpus.predictions import probabilities_in
from raysearch.errors import UserError
from raysearch.fairness.calibration import Calibration, group_calibrations
from raysearch.results.choice import current_choice
from raysearch.results.claims.validity import current_verdict
from raysearch.results.claims.verdicts import Tested, Verdict
from raysearch.results.front import Point, Stage, stage_of
from raysearch.results.split_metrics import Assessed, AssessedFront, SplitMetrics, judged_front
from raysearch.results.status import Status, run_status
from raysearch.results.view import AS_SEARCHED, View
from raysearch.results.wording import first_answer_text
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.records import Choice

_ROLES = {"erm": "erm", "paper": "paper", "head": "head", "head-plain": "plain_head"}  # by the name that stands for it


class Results:
    """As the run stood when this was made. `front` and `dev` are in `view`, which is the search's own by default.

    They are of one stage: by default, the one that has the run's choice. `dev` is the clips that it is judged on.
    """

    def __init__(
        self,
        run: RunFolder,
        view: View = AS_SEARCHED,
        min_wf1: float | None = None,
        with_groups: bool = False,
        stage: Stage | None = None,
    ) -> None:
        self.run, self.spec = run, run.info.spec
        self._view, self._min_wf1 = view.with_bands(run), min_wf1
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
        """Of the stage that has this checkpoint, or with no name the run's choice."""
        stage = stage_of(run, name) if name and name not in ("erm", "paper") else None
        return cls(run, view, with_groups=with_groups, stage=stage)

    @functools.cached_property
    def trials(self) -> "Results":
        """Of the stage that has the fine-tuned trials."""
        if self.stage == "trials":
            return self
        trials = Results(self.run, self._view, self._min_wf1, stage="trials")
        trials.choice = self.choice
        return trials

    @property
    def first_answer(self) -> str:
        return first_answer_text(self.front, self.choice.checkpoint, self.run.location)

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
    def choice(self) -> Choice:
        """It is the run's, whatever the view here. Its `checkpoint` is empty if there is none to choose."""
        return current_choice(self.run)

    @property
    def chosen(self) -> Point | None:
        return next((row for row in self.front.rows if row.name == self.choice.checkpoint), None)

    def row(self, name: str | None) -> Point:
        """A checkpoint, or the one that stands for a role, such as `erm`. With no name, the choice."""
        if name is None:
            if self.chosen is None:
                raise UserError(f"{self.run.location}: {self.choice.reason} Name one with --checkpoint.")
            return self.chosen
        if name in _ROLES:
            if (reference := self.front.reference(_ROLES[name])) is None:
                raise UserError(f"{self.run.location} has no trial with the role {name}.")
            return reference
        found = self.run.checkpoint(name)
        known = (row for row in self.front.rows if row.name == name)
        return next(known, Point.of(found, self.run.trial(found.trial)))

    def assessed(self, row: Point) -> Assessed:
        return self.dev.assessed(row, self.front)

    @property
    def compared(self) -> dict[str, Point]:
        """The references and the choice, by their titles."""
        rows = {
            "ERM": self.front.reference("erm"),
            "The paper's settings": self.front.reference("paper", own_merit=True),
            "The corrected probe": self.front.reference("head"),
            "Chosen": self.chosen,
        }
        return {title: row for title, row in rows.items() if row}

    @functools.cached_property
    def claims(self) -> list[Verdict]:
        """Every claim that was tested, oldest first, as it stands now."""
        uses = [use for use in self.run.test.uses() if use.command == "confirm" and use.result]
        return [verdict for use in uses if (verdict := current_verdict(use, self.run)).tested]

    @property
    def verdict(self) -> Verdict | None:
        """The one to lead with: a finding before what is exploratory, one on the choice before others, the latest."""
        chosen = self.choice.checkpoint
        return max(self.claims[::-1], key=lambda own: (not own.exploratory, own.subject == chosen), default=None)

    def verdicts(self, row: Point) -> list[tuple[Verdict, Tested]]:
        return [(verdict, own) for verdict in self.claims for own in verdict.tested if own.checkpoint == row.name]

    def findings(self, row: Point) -> dict[str, list[str]]:
        """The claims that were tested for this checkpoint, by what came of them."""
        confirmed: list[Verdict] = []
        unconfirmed: list[Verdict] = []
        for verdict, tested in self.verdicts(row):
            (confirmed if tested.passed and verdict.confirmed else unconfirmed).append(verdict)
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
        """By group, of the compared checkpoints whose predictions have probabilities."""
        found = {}
        dev = SplitMetrics.of_dev(self.run)
        for title, row in self.compared.items():
            if (probabilities := probabilities_in(self.run.dev_predictions(row.name))).size:
                found[title] = group_calibrations(dev.outcomes(row.name), probabilities)
        return {title: own for title, own in found.items() if own}


def _unsupported_part(verdict: Verdict, supported: set[str]) -> str | None:
    """What a verdict leaves unconfirmed, in words that do not deny the claims and rungs which are `supported`."""
    parts = [rung.claim for rung in verdict.ladder] or [verdict.claim]
    if supported.isdisjoint(parts):
        return verdict.claim
    if verdict.exploratory:
        return next((part for part in parts if part not in supported), None)
    failed = next(part for part in parts if part not in verdict.rungs_shown)
    return f"{failed}, on another set of clips" if failed in supported else failed


def missing_refits(run: RunFolder) -> dict[int, int]:
    """With folds, what `confirm` would need and is not trained yet: by trial, the last evaluation that is wanted."""
    if not run.has_folds or run.info.kind != "search":
        return {}
    results, refit = Results(run), FoldRun(run, REFIT)
    rows = (results.front.baseline(results.chosen), results.chosen)
    wanted = sorted((row.trial, row.evaluation) for row in rows if row and not row.is_probe)
    return {trial: evaluation for trial, evaluation in wanted if len(refit.checkpoints_of(trial)) < evaluation}
