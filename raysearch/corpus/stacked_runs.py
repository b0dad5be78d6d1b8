"""Recognises a table of predictions that has several rows for a clip, as when several runs' tables are stacked."""

import itertools
from collections import defaultdict
from collections.abc import Collection

from raysearch.corpus import vocabulary
from raysearch.corpus.tables.reading import Table

_CLIP_NAMES = ("audio", *vocabulary.HEADERS["audio"], *vocabulary.LAST_RESORTS["audio"], "id", "utt_id", "clip")
_KEY_COLUMNS = (
    "start",
    "begin",
    "offset",
    "end",
    "channel",
    "channel_index",
    "segment",
    "speaker",
    "language",
    "label",
)
_REPEATS = ("run", "seed", "repeat", "epoch", "trial", "checkpoint", "model")


def clips_of_rows(table: Table, other_columns: Collection[str]) -> list[str] | None:
    """Return a key for each row's clip if some clips have several rows, as when runs are stacked. Otherwise None.

    Rows of one clip agree in its name, its place, its label and `other_columns`.
    """
    name = next((name for name in _CLIP_NAMES if all(table.column(name))), None)
    names = table.columns[name] if name else _indices_within_repeats(table)
    if names is None:
        return None
    columns = [table.columns[column] for column in (*_KEY_COLUMNS, *other_columns) if column in table.columns]
    keys = ["\0".join(cells) for cells in zip(names, *columns, strict=True)]
    return keys if len(set(keys)) < len(keys) else None


def _indices_within_repeats(table: Table) -> list[str] | None:
    """Where every run lists the same labels in the same order, return each row's index within its run."""
    runs = list(zip(*(table.column(name) for name in _REPEATS), strict=True))
    labels_by_run: dict[tuple[str, ...], list[str]] = defaultdict(list)
    indices = []
    for run, label in zip(runs, table.columns["label"], strict=True):
        indices.append(str(len(labels_by_run[run])))
        labels_by_run[run].append(label)
    are_alike = all(first == second for first, second in itertools.pairwise(labels_by_run.values()))
    return indices if len(labels_by_run) > 1 and are_alike else None
