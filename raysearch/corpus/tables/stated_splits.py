"""The splits that a user's tables state, by a column or by the names of their files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.tables.reading import Table
from raysearch.errors import UserError

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FLAG = re.compile(r"is_?(train|training|dev|val|valid|validation|test)")


def splits_in(name: str) -> set[str]:
    """Those that the words of a name say, as in `fold1.train.csv`, `DevSet.tsv` or `trainval`."""
    words = [re.sub("(set|data|split)$", "", word.lower()) for word in _WORD.findall(name)]
    words += ["train", "dev"] * any(word in ("trainval", "traindev") for word in words)
    return set(filter(None, map(vocabulary.known_split, words)))


def _named_split(path: Path, parts: Sequence[str], common: set[str]) -> str:
    """By the file's name, or else that of the nearest folder. `common` words are in all the names, and say nothing."""
    for part in reversed(parts):
        found = splits_in(part)
        if len(found) > 1:
            found = found - common or found
        if len(found) > 1:
            raise UserError(
                f"{path} is named for {' and '.join(sorted(found))}. Rename it for one split, or add a split column."
            )
        if found:
            return found.pop()
    return ""


def _by_another_column(table: Table, is_alone: bool) -> None:
    """Whatever it is called, a column of nothing but splits is the split."""
    for name, cells in list(table.columns.items()):
        if _FLAG.fullmatch(name) and {own.lower() for own in set(cells)} in ({"0", "1"}, {"true", "false"}):
            raise UserError(
                f"{table.path}: {table.headers[name]} seems to state a split. Write train, dev or test in a column "
                f"called split. If it states none, add --set data.columns.{name}=null."
            )
        if name.endswith("_unused") or name in ("label", "transcript") or not vocabulary.known_split(cells[0]):
            continue
        found = set(map(vocabulary.known_split, set(cells)))
        if found.isdisjoint({None, ""}) and found & {"train", "test"} and (len(found) > 1 or not is_alone):
            if "split" in table.columns:
                raise UserError(
                    f"{table.path}: {table.headers['split']} and {table.headers[name]} could each be the split. "
                    f"Choose one, as in --set data.columns.split={name}."
                )
            table.columns["split"], table.headers["split"] = cells, table.headers[name]


def state_splits(tables: Sequence[Table], folders: Sequence[Path | None], is_given: bool) -> None:
    """Give a `split` column to each table that states one otherwise. Tables that all name one split are a corpus.

    `folders` has the dataset's folder for each table that is a part of one. With `is_given`, the user has named the
    column, or dropped it so that splits are drawn.
    """
    lacking = [at for at, table in enumerate(tables) if not any(table.column("split")) and not is_given]
    paths = [table.path for table in tables]
    shared = len(Path(os.path.commonpath([path.absolute() for path in paths])).parts)
    common = set.intersection(*(splits_in(path.name) for path in paths))
    named = {}
    for at in lacking:
        table, folder, path = tables[at], folders[at], paths[at].absolute()
        table.columns.pop("split", None)
        _by_another_column(table, len(tables) == 1)
        if "split" in table.columns or not (folder or len(tables) > 1):
            continue
        # A folder above the table counts if it is called just that, or was given as one of several, as Kaldi's are.
        above = [own for own in path.parts[shared:-1][-1:] if folder or vocabulary.known_split(own)]
        named[at] = _named_split(path, [*above, *path.relative_to(folder or path.parent).parts], common)
    is_one_corpus = len(named) == len(tables) and len(set(named.values())) == 1 and not any(folders)
    for at, split in named.items():
        if split and not is_one_corpus:
            tables[at].columns["split"], tables[at].headers["split"] = [split] * len(tables[at]), "the file's name"
    stated = {vocabulary.known_split(cell) for table in tables for cell in set(table.column("split"))}
    if {"eval", "test"} <= stated and "dev" not in stated:  # else eval is the test split, as in Hugging Face's datasets
        for table in (table for table in tables if "split" in table.columns):
            dev = {cell: "dev" for cell in set(table.columns["split"]) if vocabulary.known_split(cell) == "eval"}
            table.columns["split"] = [dev.get(cell, cell) for cell in table.columns["split"]]
