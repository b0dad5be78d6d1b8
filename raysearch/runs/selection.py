"""`selection.json`: a choice, and what it takes to make it again."""

from raysearch.runs.records import Choice


class StoredChoice(Choice):
    among: int | None = None  # how many checkpoints the run had, if `select` made it
    by_default: bool = False  # no limit was given, so `search.select` decided
