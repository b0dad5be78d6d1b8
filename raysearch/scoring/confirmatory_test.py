"""One question, put to one set of unseen clips."""

import functools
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
    """The use is recorded before any prediction is looked at."""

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
        self._question, self._run, self._say, self.is_new = question, question.results.run, say, False
        self._use = functools.cache(lambda: self._run.test.begin_use("confirm", self._clips, self._asked.as_json()))
        run, how = self._run, (on_progress, self._use, question.rule.view, host)
        self._scope: Scope = scope_of_new_speakers(run, data, label_map, *how) if data else scope_of_test(run, *how)
        self._dev: SplitMetrics = question.results.dev
        self._test, answers, knows_other = self._scope.test, None, False
        if not self._test.languages_with_a_gap and not (self._scope.repeated or self._scope.unexplained_labels):
            where = data or f"the test split of {run.location}"
            raise UserError(f"No language has two groups to compare in {where}, so it shows no gap. {COMPARABLE}")
        self._every_row = self._test.with_every_row() if self._scope.repeated else None
        if against:
            new_clips = self._scope.test.with_every_row().utterances if data else []
            other = OtherModel(against, run, say, label_map, new_clips)
            if self._every_row and other.covers(self._every_row):
                self._every_row = self._every_row.with_answers(other.answers(self._every_row, "repeated"))
            else:  # the other model need not answer the rows that do not count
                self._every_row = None
            self._test = self._test.with_answers(answers := other.answers(self._test, "new" if data else "test"))
            if knows_other := other.covers(self._dev):
                self._dev = self._dev.with_answers(other.answers(self._dev, "dev"))
        self._claim: Claim = question.claim(self._dev, knows_other)
        digests = [utterance.digest for utterance in self._scope.test.with_every_row().utterances if utterance.digest]
        self._clips: list[str] | None = digests if data else None
        self._asked: Verdict = Verdict(
            claim=self._claim.text,
            rule=self._claim.rule,
            ladder=[Rung(claim=text) for text in self._claim.rungs],
            asked_for=name_of(question.row),
            data=data and str(data),
            inputs=_digest(self._test, answers, self._every_row if data else None) if data or against else None,
            **self._scope.facts(),
        )

    def verdict(self) -> tuple[Verdict, SplitUse | None]:
        """With its use, unless nothing was tested."""
        run, asked, front = self._run, self._asked, self._question.results.front
        earlier = run.test.uses_of(self._clips)
        repeats = [use for use in earlier if is_repeat(asked, use)]
        obstacle = self._scope.obstacle(asked.rule)
        if obstacle and asked.data:  # the same usable rows may now come with others that are lost
            return self._refusal(obstacle, len(earlier)), None
        for use in repeats:
            if Verdict.model_validate(use.result).tested:
                self._say("This claim has been tested on these clips, so here is the stored verdict.")
                return current_verdict(self._with_collapse_judged(use), run), use
        candidates = obstacle or self._question.candidates(self._claim)
        if isinstance(candidates, str):
            return self._refusal(candidates, len(earlier)), None
        found, use = testing.tested(asked, self._claim, candidates, front, self._dev, self._test), self._use()
        if self._every_row:
            fails = testing.fails_on_every_row(found, self._claim, self._dev, self._every_row)
            found = found.model_copy(update={"fails_on_every_row": fails})
        before = [own for own in run.test.uses_of(self._clips) if own.time < use.time and own not in repeats]
        result = found.model_copy(update={"test_uses": len(before) + 1}).as_json()
        verdict, self.is_new = current_verdict(use.model_copy(update={"result": result}), run), True
        run.test.record(use, result | {key: getattr(verdict, key) for key in ("confirmed", "checkpoint", "reason")})
        return verdict, use

    def _with_collapse_judged(self, use: SplitUse) -> SplitUse:
        """A stored verdict's figures do not show a collapse in one language, but the clips that are now at hand do."""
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
        asked, lacks = self._asked, self._scope.lacks
        opening = f"Cannot confirm, and the {'new data' if asked.data else 'test split'} was not used: {cause}"
        way = ["`raysearch confirm --data NEW.csv` tests on newly collected speakers."] * bool(lacks and not asked.data)
        neediest = {lack.group: lack for lack in sorted(lacks, key=lambda lack: lack.more)}
        changes = {
            "reason": " ".join([opening, *way, *asked.caveats]),
            "speakers": {group: lack.speakers for group, lack in neediest.items()},
            "more_speakers": {group: lack.more for group, lack in neediest.items()},
        }
        return asked.model_copy(update=changes | {"test_uses": uses})


def _digest(test: SplitMetrics, answers: Sequence[str] | None, every_row: SplitMetrics | None) -> str:
    """Of all that a verdict rests on, whatever the order of the rows."""
    columns = [*test.spec.data.group, *test.spec.data.stratum, *test.view.each, "label", "speaker"]
    rows = [[u.digest or u.id, *map(u.value, columns)] for u in test.utterances]
    rows = [[*row, answer] for row, answer in zip(rows, answers, strict=True)] if answers else rows
    if every_row:
        rows += [[u.digest or u.id, *map(u.value, columns)] for u in every_row.utterances]
    return hashlib.sha256(json.dumps(sorted(rows)).encode()).hexdigest()
