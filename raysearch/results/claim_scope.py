"""What a run's test split can speak for: which clips, which speakers and which languages."""

from dataclasses import dataclass

from raysearch.corpus.utterances import cells_of, is_unseen
from raysearch.errors import UserError, some
from raysearch.fairness.metrics import COMPARABLE
from raysearch.results.evidence import Evidence
from raysearch.results.rule import Rule
from raysearch.results.verdicts import Verdict
from raysearch.runs.folder import RunFolder


@dataclass(frozen=True)
class Scope:
    left_out: int
    shared_speakers: list[str]
    has_gap: bool
    uncovered: list[str]  # languages of the corpus in which the test split has no two groups to compare

    @classmethod
    def of(cls, run: RunFolder, test: Evidence) -> "Scope":
        left_out, covered = is_unseen(run.utterances).count(False), test.languages_with_a_gap
        if not covered and not left_out:
            raise UserError(
                f"No language has two groups to compare in the test split of {run.location}, so it shows no gap. "
                f"{COMPARABLE}"
            )
        known = {utterance.speaker for utterance in run.utterances if utterance.split != "test"} - {""}
        shared = sorted(known & {utterance.speaker for utterance in test.utterances})
        languages = cells_of(run.utterances, run.info.spec.data).languages
        return cls(left_out, shared, bool(covered), [language for language in languages if language not in covered])

    def obstacle(self, rule: Rule) -> str | None:
        if not self.has_gap:
            return "without the clips whose audio is also in train or dev, it has no two groups to compare."
        if rule.worst_language and self.uncovered:
            return (
                f"it has no two groups in {some(self.uncovered)} to compare, so nothing can be claimed for every "
                f"language. {COMPARABLE}"
            )
        return None

    def applied_to(self, verdict: Verdict) -> Verdict:
        caveats = []
        if self.left_out:
            caveats.append(
                f"{self.left_out} test clip(s) have the same audio as one in train or dev, and do not count."
            )
        if self.shared_speakers:
            caveats.append(
                f"{len(self.shared_speakers)} test speaker(s) are also in train or dev ({some(self.shared_speakers)}), "
                "so this may not hold for new voices."
            )
        if self.uncovered and verdict.tested:
            caveats.append(
                f"It says nothing of {some(self.uncovered)}, where the test split has no two groups to compare."
            )
        found = {"caveats": caveats, "left_out": self.left_out, "shared_speakers": self.shared_speakers}
        return verdict.model_copy(update=found | {"reason": " ".join([verdict.reason, *caveats])})
