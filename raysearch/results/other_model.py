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
        found = read_other_answers(table, utterances, run.info.labels, {**run.info.spec.data.label_map, **label_map})
        for note in found.notes + [f"{found.unpaired} row(s) of {table} are of no clip here."] * bool(found.unpaired):
            say(f"Note: {note}")
        self._table = table
        self._answers = {(u.id, u.audio): answer for u, answer in zip(utterances, found.predictions, strict=True)}

    def _lacking(self, split: SplitMetrics) -> list[str]:
        return [u.place for u in split.utterances if self._answers[u.id, u.audio] is None]

    def covers(self, split: SplitMetrics) -> bool:
        return not self._lacking(split)

    def answers(self, split: SplitMetrics, name: str, advice: str = "") -> list[str]:
        """To every clip: those that a model skips may be the hard ones."""
        if lacking := self._lacking(split):
            raise UserError(
                f"{self._table} has no answer for {len(lacking)} of the {len(split.utterances)} {name} clips: "
                f"{some(lacking, 3)}. Add their rows, with an empty prediction where the model gave none.{advice}"
            )
        return [self._answers[u.id, u.audio] or "" for u in split.utterances]
