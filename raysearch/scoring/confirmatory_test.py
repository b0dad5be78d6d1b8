"""The confirmatory test: one claim, tested on one set of unseen clips."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from raysearch.errors import UserError
from raysearch.fairness.metrics import COMPARABLE
from raysearch.progress import OnProgress, Say
from raysearch.results.claims import testing
from raysearch.results.claims.claim import Claim
from raysearch.results.claims.collapse import collapses_of, with_collapses
from raysearch.results.claims.request import Question, is_repeat
from raysearch.results.claims.scope import Scope
from raysearch.results.claims.validity import current_verdict
from raysearch.results.claims.verdicts import Rung, Verdict
from raysearch.results.front import name_of
from raysearch.results.other_model import OtherModel
from raysearch.results.split_metrics import SplitMetrics
from raysearch.runs.held_out import SplitUse
from raysearch.scoring.held_out import scope_of_new_speakers, scope_of_test
from raysearch.scoring.model_host import ModelHost


class ConfirmatoryTest:
    """A claim, with the clips that it is to be tested on. `verdict` runs the test.

    The run records the use of the clips before any prediction on them is looked at.

    Attributes:
        is_new: Whether `verdict` ran a test, instead of refusing to or returning a stored verdict.
    """

    def __init__(
        self,
        question: Question,
        data: str | Path | None,
        against: str | Path | None,
        label_map: Mapping[str, str],
        host: ModelHost,
        say: Say,
        on_progress: OnProgress,
    ) -> None:
        """Read the clips, look for copies among them, and work out the claim.

        Args:
            question: The run, the limits and the checkpoint that the user has asked about.
            data: A manifest of new speakers, or None for the run's test split.
            against: A table of another model's answers, which takes ERM's place as the baseline.
            label_map: Renames the labels in `data` and in `against`.
            host: Runs the model, here or on a worker.
            say: Called with each note for the user.
            on_progress: Called while clips are read and scored.

        Raises:
            UserError: A table is faulty, or the clips have no two groups to compare.
        """
        run = question.results.run
        self.is_new = False
        self._question = question
        self._run = run
        self._say = say
        self._use: SplitUse | None = None

        view = question.rule.view
        self._scope: Scope
        if data:
            self._scope = scope_of_new_speakers(run, data, label_map, on_progress, self._record_use, view, host)
        else:
            self._scope = scope_of_test(run, on_progress, self._record_use, view, host)
        self._dev: SplitMetrics = question.results.dev
        self._test = self._scope.test
        if not self._test.languages_with_a_gap and not (self._scope.repeated or self._scope.unexplained_labels):
            where = data or f"the test split of {run.location}"
            raise UserError(f"No language has two groups to compare in {where}, so it shows no gap. {COMPARABLE}")
        # Repeated clips do not count in `_test`. These metrics count them too.
        self._every_row = self._test.with_every_row() if self._scope.repeated else None

        other_answers = None
        other_covers_dev = False
        if against:
            other_answers, other_covers_dev = self._add_other_model(against, label_map, is_new_data=bool(data))

        self._claim: Claim = question.claim(self._dev, other_covers_dev)
        digests = [utterance.digest for utterance in self._scope.test.with_every_row().utterances if utterance.digest]
        self._clips: list[str] | None = digests if data else None  # None stands for the test split
        inputs = None
        if data or against:
            inputs = _digest_of_inputs(self._test, other_answers, self._every_row if data else None)
        # What is asked, as a verdict that has no findings yet.
        self._asked: Verdict = Verdict(
            claim=self._claim.text,
            rule=self._claim.rule,
            ladder=[Rung(claim=text) for text in self._claim.rungs],
            asked_for=name_of(question.row),
            data=data and str(data),
            inputs=inputs,
            **self._scope.facts(),
        )

    def _add_other_model(
        self, against: str | Path, label_map: Mapping[str, str], is_new_data: bool
    ) -> tuple[list[str], bool]:
        """Add another model's answers to the metrics. Return those on the tested clips, and whether it answers dev."""
        new_clips = self._scope.test.with_every_row().utterances if is_new_data else []
        other = OtherModel(against, self._run, self._say, label_map, new_clips)
        if self._every_row and other.covers(self._every_row):
            self._every_row = self._every_row.with_answers(other.answers(self._every_row, "repeated"))
        else:  # the other model need not answer the rows that do not count
            self._every_row = None
        other_answers = other.answers(self._test, "new" if is_new_data else "test")
        self._test = self._test.with_answers(other_answers)
        other_covers_dev = other.covers(self._dev)
        if other_covers_dev:
            self._dev = self._dev.with_answers(other.answers(self._dev, "dev"))
        return other_answers, other_covers_dev

    def _record_use(self) -> SplitUse:
        """Record in the run that the clips are being used. Later calls return that same record."""
        if self._use is None:
            self._use = self._run.test.begin_use("confirm", self._clips, self._asked.as_json())
        return self._use

    def verdict(self) -> tuple[Verdict, SplitUse | None]:
        """Return the verdict, and the run's record of this use of the clips, or None if nothing was tested."""
        earlier_uses = self._run.test.uses_of(self._clips)
        repeats = [use for use in earlier_uses if is_repeat(self._asked, use)]
        obstacle = self._scope.obstacle(self._asked.rule)
        # This comes before any stored verdict, since the same usable rows may now come with others that are lost.
        if obstacle and self._asked.data:
            return self._refusal(obstacle, len(earlier_uses)), None
        for use in repeats:
            if Verdict.model_validate(use.result).tested:
                self._say("This claim has been tested on these clips, so here is the stored verdict.")
                return current_verdict(self._with_collapse_judged(use), self._run), use
        if obstacle:
            return self._refusal(obstacle, len(earlier_uses)), None
        candidates = self._question.candidates(self._claim)
        if isinstance(candidates, str):  # it says why there are none
            return self._refusal(candidates, len(earlier_uses)), None
        front = self._question.results.front
        outcome = testing.run_test(self._asked, self._claim, candidates, front, self._dev, self._test)
        use = self._record_use()
        if self._every_row:
            fails = testing.fails_on_every_row(outcome, self._claim, self._dev, self._every_row)
            outcome = outcome.model_copy(update={"fails_on_every_row": fails})
        return self._record(outcome, use, repeats), use

    def _record(self, outcome: Verdict, use: SplitUse, repeats: Sequence[SplitUse]) -> Verdict:
        """Store a new test's outcome, and return the verdict as it stands after the earlier uses of the clips."""
        all_uses = self._run.test.uses_of(self._clips)
        uses_before = [other for other in all_uses if other.time < use.time and other not in repeats]
        result = outcome.model_copy(update={"test_uses": len(uses_before) + 1}).as_json()
        verdict = current_verdict(use.model_copy(update={"result": result}), self._run)
        self.is_new = True
        conclusion = {"confirmed": verdict.confirmed, "checkpoint": verdict.checkpoint, "reason": verdict.reason}
        self._run.test.record(use, result | conclusion)
        return verdict

    def _with_collapse_judged(self, use: SplitUse) -> SplitUse:
        """Return the use with collapses judged, if its verdict was stored without them.

        The stored figures do not show a collapse in one language, but the clips that are now at hand do.
        """
        stored = Verdict.model_validate(use.result)
        if stored.figures.collapses is not None or not self._test.languages_with_a_gap:
            return use
        front = self._question.results.front
        records = [
            with_collapses(record, collapses_of(record.checkpoint, front, self._dev, self._test))
            for record in stored.tested
        ]
        result = stored.model_copy(update={"tested": records}).as_json()
        if any(record.collapses for record in records):
            self._run.test.record(use, result)
        return use.model_copy(update={"result": result})

    def _refusal(self, cause: str, uses: int) -> Verdict:
        """Return the verdict for a claim that cannot be tested, with the speakers that each group still needs."""
        asked = self._asked
        lacks = self._scope.lacks
        sentences = [f"Cannot confirm, and the {'new data' if asked.data else 'test split'} was not used: {cause}"]
        if lacks and not asked.data:
            sentences.append("`raysearch confirm --data NEW.csv` tests on newly collected speakers.")
        largest_lacks = {lack.group: lack for lack in sorted(lacks, key=lambda lack: lack.more)}
        changes = {
            "reason": " ".join([*sentences, *asked.caveats]),
            "speakers": {group: lack.speakers for group, lack in largest_lacks.items()},
            "more_speakers": {group: lack.more for group, lack in largest_lacks.items()},
            "test_uses": uses,
        }
        return asked.model_copy(update=changes)


def _digest_of_inputs(test: SplitMetrics, answers: Sequence[str] | None, every_row: SplitMetrics | None) -> str:
    """Return a hash of all that a verdict rests on. The order of the rows does not change it."""
    columns = [*test.spec.data.group, *test.spec.data.stratum, *test.view.each, "label", "speaker"]

    def rows_of(metrics: SplitMetrics) -> list[list[str]]:
        return [[utterance.digest or utterance.id, *map(utterance.value, columns)] for utterance in metrics.utterances]

    rows = rows_of(test)
    if answers:
        rows = [[*row, answer] for row, answer in zip(rows, answers, strict=True)]
    if every_row:
        rows += rows_of(every_row)
    return hashlib.sha256(json.dumps(sorted(rows)).encode()).hexdigest()
