"""`check`: what a manifest holds, and what is wrong with it."""

from collections.abc import Sequence
from typing import Any

from raysearch.config.loading import Overrides, load_spec, override
from raysearch.config.spec import Spec
from raysearch.corpus.check import check_corpus
from raysearch.corpus.in_memory import as_files
from raysearch.corpus.manifest import read_corpus, with_bands
from raysearch.corpus.problems import Reading
from raysearch.launch.inputs import TableSource
from raysearch.progress import OnProgress, ignore
from raysearch.results.confirmable import cells_lacking_speakers, confirmable_limit


def check(
    manifest: TableSource | Sequence[TableSource],
    overrides: Overrides = (),
    *,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Count what a manifest holds, and list what is wrong with it.

    Args:
        manifest: A manifest, as a path or a table in memory. Several are checked as one corpus.
        overrides: Values for keys of `data`, and for the `search.gap` and `search.class_mix` by which the smallest
            confirmable gap is worked out.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        The `utterances`, `cells`, `problems`, `label_skew` and `smallest_confirmable_gap`, among others. A problem
            that the check finds is part of the result, and not an error.

    Raises:
        UserError: A manifest cannot be read at all, or an override is not valid.
    """
    spec = override(override(Spec(), overrides), {"data.manifest": [str(path) for path in as_files(manifest)]})
    data = with_bands(spec.data)
    reading = Reading()
    corpus = check_corpus(read_corpus(data, reading), data, on_progress, reading)
    searches = (spec.search, load_spec("recommended").search)
    views = dict.fromkeys((search.gap, search.class_mix) for search in searches)
    limits = [
        {"measure": gap, "class_mix": mix, "limit": confirmable_limit(corpus.utterances, data, gap, mix)}
        for gap, mix in views
    ]
    return corpus.summary().as_json() | {
        "columns": reading.columns,
        "unused_columns": reading.unused,
        "smallest_confirmable_gap": limits[0]["limit"],
        "confirmable": limits,
        "lacks": [lack.as_json() for lack in cells_lacking_speakers(corpus.utterances, data)],
    }
