"""A model that is known only by a table of its answers, such as the one in production."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from raysearch.corpus.other_answers import read_other_answers
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError, some
from raysearch.progress import Say
from raysearch.results.split_metrics import SplitMetrics
from raysearch.runs.folder import RunFolder


class OtherModel:
    def __init__(
        self, table: str | Path, run: RunFolder, say: Say, label_map: Mapping[str, str], new: Sequence[Utterance] = ()
    ) -> None:
        """`label_map` renames its answers, in addition to the run's own. `new` are clips that the run lacks."""
        utterances = [*run.utterances, *new]
        renames = {**run.info.spec.data.label_map, **label_map}
        paired = read_other_answers(table, utterances, run.info.labels, renames)
        for note in paired.notes:
            say(f"Note: {note}")
        if paired.unpaired:
            say(f"Note: {paired.unpaired} row(s) of {table} are of no clip here.")
        self._table = table
        self._answers = {
            (utterance.id, utterance.audio): answer
            for utterance, answer in zip(utterances, paired.predictions, strict=True)
        }

    def _lacking(self, split: SplitMetrics) -> list[str]:
        return [
            utterance.place for utterance in split.utterances if self._answers[utterance.id, utterance.audio] is None
        ]

    def covers(self, split: SplitMetrics) -> bool:
        return not self._lacking(split)

    def answers(self, split: SplitMetrics, name: str, advice: str = "") -> list[str]:
        """Return the model's answer to every utterance of the split.

        A missing answer raises `UserError`, since the utterances that a model skips may be the hard ones.
        """
        if lacking := self._lacking(split):
            raise UserError(
                f"{self._table} has no answer for {len(lacking)} of the {len(split.utterances)} {name} clips: "
                f"{some(lacking, 3)}. Add their rows, with an empty prediction where the model gave none.{advice}"
            )
        return [self._answers[utterance.id, utterance.audio] or "" for utterance in split.utterances]
