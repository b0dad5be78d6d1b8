"""`compare`: two checkpoints, of one run or two, in pairs on the same utterances."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from raysearch import user_code
from raysearch.corpus.utterances import is_unseen
from raysearch.errors import UserError
from raysearch.fairness.harm import harm_of
from raysearch.fairness.measures import measure_named
from raysearch.fairness.metrics import COMPARABLE
from raysearch.results.evidence import Evidence
from raysearch.results.results import Results
from raysearch.results.several_runs import twin_rows, utterances_in
from raysearch.results.verdicts import figures_on
from raysearch.runs.folder import RunFolder


class _Side:
    def __init__(self, text: str | Path, split: str, trust_code: bool) -> None:
        named = re.fullmatch(r"(.+):(t\d+-e\d+|erm|paper|head|head-plain)", str(text))
        self.run = run = RunFolder.open(named[1] if named else text, trust_code)
        self.checkpoint = Results(run).row(named[2] if named else None).name
        table = run.dev_predictions(self.checkpoint) if split == "dev" else run.test.predictions(self.checkpoint)
        if table is None:
            raise UserError(f"{text} has no test predictions. `raysearch confirm --checkpoint` makes them.")
        self.predictions, self.utterances = table.select(["prediction"]), utterances_in(run, split)
        self.counted = is_unseen(run.utterances) if split == "test" else [True] * len(self.utterances)


def compare(
    first: str | Path, second: str | Path, *, split: str = "dev", gap: str | None = None, trust_code: bool = False
) -> dict[str, Any]:
    """Each is `RUN:CHECKPOINT`, `RUN:erm`, `RUN:paper`, or `RUN` for its choice. Differences are first minus second."""
    if split not in ("dev", "test"):
        raise UserError(f"--split is {split!r}. Choose dev or test.")
    a, b = _Side(first, split, trust_code), _Side(second, split, trust_code)
    twins = twin_rows(a.run, b.run, split)
    tables: dict[str, pa.Table] = {"first": a.predictions, "second": b.predictions.take(twins)}
    counted = [own and b.counted[twin] for own, twin in zip(a.counted, twins, strict=True)]
    evidence = Evidence(a.utterances, a.run.info.spec, tables.__getitem__, gap and measure_named(gap), counted)
    if not user_code.is_usable(evidence.measure):
        raise UserError(f"The gap is the user's own {evidence.measure}. Add --trust-code, or choose another --gap.")
    if not evidence.languages_with_a_gap:
        raise UserError(f"No language has two groups to compare in the {split} split, so it shows no gap. {COMPARABLE}")
    for run in {side.run.location: side.run for side in (a, b) if split == "test"}.values():
        run.test.begin_use("compare")
    mine, theirs = evidence.estimate("first"), evidence.estimate("second")
    sides = {
        key: figures_on(evidence, key, None).as_json() | {"run": side.run.location, "checkpoint": side.checkpoint}
        for key, side in zip(tables, (a, b), strict=True)
    }
    return sides | {
        "split": split,
        "difference": {name: found.as_json() for name, found in mine.minus(theirs).items()},
        "harm": harm_of(mine, theirs, "the second").as_json(),
        "resampling": evidence.resampler.describe().as_json(),
    }
