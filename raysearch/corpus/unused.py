"""What was given and not used. Every command that reads a table or a folder reports it in these words."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.problems import Problem
from raysearch.corpus.tables.reading import Table, plain_name
from raysearch.errors import some

KINDS = ("unread_files", "unused_sheets", "unused_columns")
_LIKE_A_LABEL = re.compile(r"(^|_)(votes?|raters?|annotat\w+|labels?|emo|emotions?|arousal|valence)\d*(_|$)")
_LIKE_A_CHANNEL = re.compile(r"(^|_)(channel|chan|track)(_|$)")


def unused_files(folder: Path, files: Sequence[Path], why: str) -> Problem:
    """Return the note on the files of a folder that were passed over. `why` completes "files that ..."."""
    names = [str(file.relative_to(folder)) for file in files]
    return Problem("unread_files", f"{folder} holds {len(names)} file(s) that {why}: {some(names)}.", names)


def unused_headers(table: Table, used_headers: Collection[str | None]) -> list[str]:
    return [header for header in dict.fromkeys(table.headers.values()) if header not in used_headers]


def unused_sheets(table: Table) -> Iterator[Problem]:
    if sheets := list(table.other_sheets):
        message = f"{table.path} has sheets that lack a required column, and were not used: {some(sheets)}."
        yield Problem("unused_sheets", message, sheets)


def unused_columns(table: Table, used_headers: Collection[str]) -> Iterator[Problem]:
    """Yield a note on the unused columns that look like votes, further labels or a choice of channel."""
    headers = []
    for column, header in table.headers.items():
        if header in used_headers or column.endswith("_unused"):
            continue
        name = plain_name(column)
        counts_votes = any(map(vocabulary.is_an_emotion, name.split("_")))
        if counts_votes or _LIKE_A_LABEL.search(name) or _LIKE_A_CHANNEL.search(name):
            headers.append(header)
    if headers:
        message = (
            f"{table.name} has columns that look like votes, further labels or channels, and were not used: "
            f"{some(headers, 10)}. The label is read from {table.headers['label']} alone."
        )
        yield Problem("unused_columns", message, headers)
