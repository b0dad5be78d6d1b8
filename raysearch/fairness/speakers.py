"""Whether a split has the speakers to say anything of groups, and not only of these voices."""

import math
from collections.abc import Sequence

import numpy as np

from raysearch.fairness.cells import Cells
from raysearch.schema import Record

MIN_EFFECTIVE_SPEAKERS = 5


class Lack(Record):
    """A cell of the test split that has too few speakers."""

    language: str | None  # None if there is only one
    group: str
    utterances: int
    speakers: int  # that are named
    effective: float

    @property
    def more(self) -> int:
        """Speakers to add, of about the size of those that count."""
        return max(math.ceil(MIN_EFFECTIVE_SPEAKERS - (self.effective if self.speakers else 0) - 1e-9), 1)


def effective_number(sizes: np.ndarray) -> float:
    """1 / the sum of squared shares: how many equal speakers would say as much."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0.0


def _occupied(cells: Cells) -> set[tuple[str, str]]:
    return {(cells.languages[row], cells.groups[column]) for row, column in np.argwhere(cells.sums()[:, :-1])}


def lacking_speakers(corpus: Cells, test: Cells, speakers: Sequence[str]) -> list[Lack]:
    """Of the test split's cells, and of those that the corpus has beside them in a language that it compares."""
    measured, names = _occupied(test.measurable()), np.array(speakers)
    compared = {language for language, _ in measured if sum(own == language for own, _ in measured) > 1}
    wanted = measured | {cell for cell in _occupied(corpus.measurable()) if cell[0] in compared}
    languages, groups = np.array(test.languages)[test.language], np.array([*test.groups, ""])[test.group]
    found = []
    for language, group in sorted(wanted):
        voices, sizes = np.unique(names[(languages == language) & (groups == group)], return_counts=True)
        effective = effective_number(sizes)  # all who are not named count as one
        if effective < MIN_EFFECTIVE_SPEAKERS - 1e-9 or (language, group) not in measured:
            where, named = language if corpus.languages[1:] else None, len(set(voices) - {""})
            found.append(Lack(language=where, group=group, utterances=sizes.sum(), speakers=named, effective=effective))
    return found


def lacking_text(lacks: Sequence[Lack]) -> str:
    """Empty if nothing lacks."""

    def has(lack: Lack) -> str:
        if not lack.speakers:
            return "no named speaker" if lack.utterances else "no clip"
        if lack.effective >= MIN_EFFECTIVE_SPEAKERS - 1e-9:
            return f"only {lack.utterances} clips"
        unequal = f", who are so unequal in size that they count as {math.floor(10 * lack.effective) / 10:g}"
        return f"{lack.speakers} speaker(s)" + unequal * (lack.speakers - lack.effective > 0.5 or lack.speakers > 4)

    cells = "; ".join(
        f"{lack.group}{f' in {lack.language}' if lack.language else ''} has {has(lack)}, and needs {lack.more} more"
        for lack in lacks
    )
    unnamed = " Fill in a speaker column." * any(lack.utterances and not lack.speakers for lack in lacks)
    return cells and f"a claim about groups needs {MIN_EFFECTIVE_SPEAKERS} speakers in each, but {cells}.{unnamed}"
