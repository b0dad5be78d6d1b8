"""The splits that a user's tables state, by a column or by the names of their files or sheets."""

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
    """Return the splits that the words of a name mention, as in `fold1.train.csv`, `DevSet.tsv` or `trainval`."""
    words = [re.sub("(set|data|split)$", "", word.lower()) for word in _WORD.findall(name)]
    if "trainval" in words or "traindev" in words:
        words += ["train", "dev"]
    return set(filter(None, map(vocabulary.known_split, words)))


def _named_split(path: Path, parts: Sequence[str], common: set[str]) -> str:
    """Return the split that the file's name mentions, or else the nearest folder's name. Empty if none does.

    `common` has the splits that the names of all the files mention, and which therefore say nothing about one file.
    """
    for part in reversed(parts):
        splits = splits_in(part)
        if len(splits) > 1:
            splits = splits - common or splits
        if len(splits) > 1:
            raise UserError(
                f"{path} is named for {' and '.join(sorted(splits))}. Rename it for one split, or add a split column."
            )
        if splits:
            return splits.pop()
    return ""


def _find_split_column(table: Table, is_alone: bool) -> None:
    """Take a column that holds nothing but splits as the `split` column, whatever it is called."""
    for name, cells in list(table.columns.items()):
        if _FLAG.fullmatch(name) and {cell.lower() for cell in set(cells)} in ({"0", "1"}, {"true", "false"}):
            raise UserError(
                f"{table.path}: {table.headers[name]} seems to state a split. Write train, dev or test in a column "
                f"called split. If it states none, add --set data.columns.{name}=null."
            )
        if name.endswith("_unused") or name in ("label", "transcript") or not vocabulary.known_split(cells[0]):
            continue
        splits = set(map(vocabulary.known_split, set(cells)))
        holds_only_splits = splits.isdisjoint({None, ""}) and splits & {"train", "test"}
        if holds_only_splits and (len(splits) > 1 or not is_alone):
            if "split" in table.columns:
                raise UserError(
                    f"{table.path}: {table.headers['split']} and {table.headers[name]} could each be the split. "
                    f"Choose one, as in --set data.columns.split={name}."
                )
            table.columns["split"] = cells
            table.headers["split"] = table.headers[name]


def state_splits(tables: Sequence[Table], folders: Sequence[Path | None], is_given: bool) -> None:
    """Add a `split` column to each table that states its split in another column or in its path.

    `folders` has the dataset's folder for each table that is a part of one. With `is_given`, the user has named the
    split column, or has dropped it so that splits are drawn.
    """
    paths = [table.path for table in tables]
    shared_depth = len(Path(os.path.commonpath([path.absolute() for path in paths])).parts)
    common = set.intersection(*(splits_in(path.name) for path in paths))
    named = {}  # by the table's index, the split that its path names
    for index, (table, folder) in enumerate(zip(tables, folders, strict=True)):
        if is_given or any(table.column("split")):
            continue
        table.columns.pop("split", None)
        _find_split_column(table, is_alone=len(tables) == 1)
        if "split" in table.columns or not (folder or len(tables) > 1):
            continue
        path = table.path.absolute()
        parts = list(path.relative_to(folder or path.parent).parts)
        # The folder above the table counts too, if it is not shared by all tables. It must be called just a split's
        # name, or have been given as one of several, as Kaldi's are.
        unshared_folders = path.parts[shared_depth:-1]
        if unshared_folders and (folder or vocabulary.known_split(unshared_folders[-1])):
            parts.insert(0, unshared_folders[-1])
        named[index] = _named_split(path, [*parts, table.sheet], common)

    # Separate files that are all named for the same split are a whole corpus, whose splits are still to be drawn.
    is_one_corpus = len(named) == len(tables) and len(set(named.values())) == 1 and not any(folders)
    for index, split in named.items():
        if split and not is_one_corpus:
            tables[index].columns["split"] = [split] * len(tables[index])
            tables[index].headers["split"] = "the sheet's name" if tables[index].sheet else "the file's name"
    _read_eval_as_dev(tables)


def _read_eval_as_dev(tables: Sequence[Table]) -> None:
    """Rename `eval` to `dev` if there is a test split and no dev split.

    In any other case `eval` is the test split, as in Hugging Face's datasets.
    """
    stated = {vocabulary.known_split(cell) for table in tables for cell in set(table.column("split"))}
    if "dev" in stated or not {"eval", "test"} <= stated:
        return
    for table in tables:
        if "split" in table.columns:
            eval_spellings = {cell for cell in set(table.columns["split"]) if vocabulary.known_split(cell) == "eval"}
            table.columns["split"] = ["dev" if cell in eval_spellings else cell for cell in table.columns["split"]]
