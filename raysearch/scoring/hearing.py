"""One question, put to one set of unseen clips."""

import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from raysearch.errors import UserError
from raysearch.fairness.metrics import COMPARABLE
from raysearch.progress import OnProgress, Say
from raysearch.results.claims import testing
from raysearch.results.claims.asking import Question, is_repeat
from raysearch.results.claims.claim import Claim
from raysearch.results.claims.scope import Scope
from raysearch.results.claims.standing import as_it_stands
from raysearch.results.claims.verdicts import Rung, Verdict
from raysearch.results.evidence import Evidence
from raysearch.results.front import name_of
from raysearch.results.other_model import OtherModel
from raysearch.runs.held_out import SplitUse
from raysearch.scoring.held_out import scope_of_new_speakers, scope_of_test
from raysearch.scoring.model_host import ModelHost


class Hearing:
    """The use is recorded before any prediction is looked at."""

    def __init__(
        self,
        question: Question,
        data: str | Path | None,
        against: str | Path | None,
        host: ModelHost,
        say: Say,
        on_progress: OnProgress,
    ) -> None:
        self._question, self._run, self._say, self.is_new = question, question.results.run, say, False
        self._use = functools.cache(lambda: self._run.test.begin_use("confirm", self._clips, self._asked.as_json()))
        run, how = self._run, (on_progress, self._use, question.rule.view, host)
        self._scope: Scope = scope_of_new_speakers(run, data, *how) if data else scope_of_test(run, *how)
        self._dev: Evidence = question.results.dev
        self._test, answers, knows_other = self._scope.test, None, False
        if not self._test.languages_with_a_gap and not self._scope.repeated:
            where = data or f"the test split of {run.location}"
            raise UserError(f"No language has two groups to compare in {where}, so it shows no gap. {COMPARABLE}")
        if against:
            other = OtherModel(against, run, say, self._test.utterances if data else ())
            self._test = self._test.with_answers(answers := other.answers(self._test, "new" if data else "test"))
            if knows_other := other.covers(self._dev):
                self._dev = self._dev.with_answers(other.answers(self._dev, "dev"))
        self._claim: Claim = question.claim(self._dev, knows_other)
        self._clips: list[str] | None = [utterance.digest for utterance in self._test.utterances] if data else None
        self._asked: Verdict = Verdict(
            claim=self._claim.text,
            rule=self._claim.rule,
            ladder=[Rung(claim=text) for text in self._claim.rungs],
            asked_for=name_of(question.row),
            data=data and str(data),
            inputs=_digest(self._test, answers) if data or against else None,
            **self._scope.facts(),
        )

    def verdict(self) -> tuple[Verdict, SplitUse | None]:
        """With its use, unless nothing was tested."""
        run, asked, front = self._run, self._asked, self._question.results.front
        earlier = run.test.uses_of(self._clips)
        repeats = [use for use in earlier if is_repeat(asked, use)]
        for use in repeats:
            if (stored := as_it_stands(use, run)).tested:
                self._say("This claim has been tested on these clips, so here is the stored verdict.")
                return stored, use
        candidates = self._scope.obstacle(asked.rule) or self._question.candidates(self._claim)
        if isinstance(candidates, str):
            return self._refusal(candidates, len(earlier)), None
        found, use = testing.tested(asked, self._claim, candidates, front, self._dev, self._test), self._use()
        before = [own for own in run.test.uses_of(self._clips) if own.time < use.time and own not in repeats]
        result = found.model_copy(update={"test_uses": len(before) + 1}).as_json()
        verdict, self.is_new = as_it_stands(use.model_copy(update={"result": result}), run), True
        run.test.record(use, result | {key: getattr(verdict, key) for key in ("confirmed", "checkpoint", "reason")})
        return verdict, use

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


def _digest(test: Evidence, answers: Sequence[str] | None) -> str:
    """Of all that a verdict rests on, whatever the order of the rows."""
    columns = [*test.spec.data.group, *test.spec.data.stratum, *test.view.each, "label", "speaker"]
    rows = [[u.digest or u.id, *map(u.value, columns)] for u in test.utterances]
    rows = [[*row, answer] for row, answer in zip(rows, answers, strict=True)] if answers else rows
    return hashlib.sha256(json.dumps(sorted(rows)).encode()).hexdigest()
