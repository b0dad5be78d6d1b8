"""`check`: what a manifest holds, and what is wrong with it."""

from collections.abc import Sequence
from typing import Any

from raysearch.config.loading import Overrides, override
from raysearch.config.spec import Spec
from raysearch.corpus.check import check_corpus
from raysearch.corpus.in_memory import as_files
from raysearch.corpus.manifest import read_corpus
from raysearch.corpus.problems import Reading
from raysearch.launch.inputs import TableSource
from raysearch.progress import OnProgress, ignore
from raysearch.results.evidence import confirmable_limit


def check(
    manifest: TableSource | Sequence[TableSource],
    overrides: Overrides = (),
    *,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """What one manifest, or several together, hold and what is wrong. `overrides` set keys of `data`."""
    data = override(override(Spec(), overrides), {"data.manifest": [str(path) for path in as_files(manifest)]}).data
    reading = Reading()
    corpus = check_corpus(read_corpus(data, reading), data, on_progress, reading)
    return corpus.summary().as_json() | {
        "columns": reading.columns,
        "unused_columns": reading.unused,
        "smallest_confirmable_gap": confirmable_limit(corpus.utterances, data),
    }
