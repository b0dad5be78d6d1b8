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
from raysearch.results.confirmable import confirmable_limit, lacks_of_the_test_split


def check(
    manifest: TableSource | Sequence[TableSource],
    overrides: Overrides = (),
    *,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """What one manifest, or several together, hold and what is wrong.

    `overrides` set keys of `data`, and the `search.gap` and `search.class_mix` of the confirmable limit.
    """
    spec = override(override(Spec(), overrides), {"data.manifest": [str(path) for path in as_files(manifest)]})
    data, reading = with_bands(spec.data), Reading()
    corpus = check_corpus(read_corpus(data, reading), data, on_progress, reading)
    views = dict.fromkeys((own.gap, own.class_mix) for own in (spec.search, load_spec("recommended").search))
    limits = [
        {"measure": gap, "class_mix": mix, "limit": confirmable_limit(corpus.utterances, data, gap, mix)}
        for gap, mix in views
    ]
    return corpus.summary().as_json() | {
        "columns": reading.columns,
        "unused_columns": reading.unused,
        "smallest_confirmable_gap": limits[0]["limit"],
        "confirmable": limits,
        "lacks": [lack.as_json() for lack in lacks_of_the_test_split(corpus.utterances, data)],
    }
