"""Whether a split has the speakers to say anything of groups, and not only of these voices."""

import math
from collections import Counter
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
    """Return how many speakers of equal size would say as much as these: 1 / the sum of squared shares."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0.0


def _occupied(cells: Cells) -> set[tuple[str, str]]:
    return {(cells.languages[row], cells.groups[column]) for row, column in np.argwhere(cells.sums()[:, :-1])}


def lacking_speakers(corpus: Cells, test: Cells, speakers: Sequence[str]) -> list[Lack]:
    """Return the cells that have too few speakers in the test split. `speakers` has each test utterance's speaker.

    The test split's cells are checked, and so are the corpus's other cells in each language that the split compares.
    """
    measured = _occupied(test.measurable())
    groups_per_language = Counter(language for language, _ in measured)
    compared = {language for language, count in groups_per_language.items() if count > 1}
    wanted = measured | {cell for cell in _occupied(corpus.measurable()) if cell[0] in compared}
    names = np.array(speakers)
    languages = np.array(test.languages)[test.language]
    groups = np.array([*test.groups, ""])[test.group]
    lacks = []
    for language, group in sorted(wanted):
        voices, sizes = np.unique(names[(languages == language) & (groups == group)], return_counts=True)
        effective = effective_number(sizes)  # all who are not named count as one
        if effective < MIN_EFFECTIVE_SPEAKERS - 1e-9 or (language, group) not in measured:
            where = language if len(corpus.languages) > 1 else None
            named = len(set(voices) - {""})
            lacks.append(Lack(language=where, group=group, utterances=sizes.sum(), speakers=named, effective=effective))
    return lacks


def _what_it_has(lack: Lack) -> str:
    if not lack.speakers:
        return "no named speaker" if lack.utterances else "no clip"
    if lack.effective >= MIN_EFFECTIVE_SPEAKERS - 1e-9:
        return f"only {lack.utterances} clips"
    text = f"{lack.speakers} speaker(s)"
    if lack.speakers - lack.effective > 0.5 or lack.speakers > 4:
        text += f", who are so unequal in size that they count as {math.floor(10 * lack.effective) / 10:g}"
    return text


def lacking_text(lacks: Sequence[Lack]) -> str:
    """Say which cells need how many more speakers. The text is empty if none does."""
    if not lacks:
        return ""
    cells = []
    for lack in lacks:
        name = f"{lack.group} in {lack.language}" if lack.language else lack.group
        cells.append(f"{name} has {_what_it_has(lack)}, and needs {lack.more} more")
    text = f"a claim about groups needs {MIN_EFFECTIVE_SPEAKERS} speakers in each, but {'; '.join(cells)}."
    if any(lack.utterances and not lack.speakers for lack in lacks):
        text += " Fill in a speaker column."
    return text
