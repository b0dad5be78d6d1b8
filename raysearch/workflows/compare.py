"""`compare`: two models in pairs on the same utterances: checkpoints of one run or two, or a table of answers."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from raysearch import user_code
from raysearch.corpus.in_memory import as_file
from raysearch.errors import UserError
from raysearch.fairness.harm import harm_of
from raysearch.fairness.metrics import COMPARABLE
from raysearch.launch.inputs import TableSource
from raysearch.progress import OnProgress, Say, ignore
from raysearch.results.claims.verdicts import figures_on
from raysearch.results.other_model import OtherModel
from raysearch.results.results import Results
from raysearch.results.several_runs import twin_rows, utterances_in
from raysearch.results.split_metrics import OTHER, SplitMetrics, counted_in_test, require_test_split
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.scoring.copies import record_test_copies
from raysearch.scoring.held_out import predictions_on_test
from raysearch.scoring.model_host import model_host

_ON_TEST = " --split test compares on the test split, after which a `confirm` there is only exploratory."


class _Side:
    def __init__(self, text: str | Path, split: str, trust_code: bool, on_progress: OnProgress) -> None:
        named = re.fullmatch(r"(.+):(t\d+-e\d+|p\d+|erm|paper|head|head-plain)", str(text))
        self.run = run = RunFolder.open(named[1] if named else text, trust_code)
        name = named[2] if named else None
        self.checkpoint = Results.with_checkpoint(run, name).row(name).name
        self._trust_code = trust_code
        self.utterances = require_test_split(run) if split == "test" else utterances_in(run, split)
        if split == "test":
            record_test_copies(run, on_progress)
        self.counted = counted_in_test(run) if split == "test" else [True] * len(self.utterances)

    def on_test(self, on_progress: OnProgress) -> pa.Table:
        if self.run.test.predictions(self.checkpoint) is None:
            RunFolder.open_to_work(self.run.location, self._trust_code)
        with model_host(None, on_progress) as host:
            return predictions_on_test(self.run, self.checkpoint, host, on_progress)


def compare(
    first: str | Path,
    second: TableSource,
    *,
    split: str = "dev",
    gap: str | None = None,
    class_mix: str | None = None,
    label_map: Mapping[str, str] | None = None,
    trust_code: bool = False,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Each is `RUN:CHECKPOINT`, `RUN:erm`, `RUN:paper`, or `RUN` for its choice. Differences are first minus second.

    The second may be a table of another model's answers, with `audio` and `prediction`. `label_map` renames those.
    """
    if split not in ("dev", "test"):
        raise UserError(f"--split is {split!r}. Choose dev or test.")
    second, sides = as_file(second), {"first": (a := _Side(first, split, trust_code, on_progress))}
    rows, counted = {"first": list(range(len(a.utterances)))}, a.counted
    if not (is_table := Path(second).expanduser().is_file()):
        if label_map:
            raise UserError(f"--map renames the answers in a table, but {second} is no file.")
        b = sides["second"] = _Side(second, split, trust_code, on_progress)
        rows["second"] = twin_rows(a.run, b.run, split)
        counted = [own and b.counted[twin] for own, twin in zip(a.counted, rows["second"], strict=True)]

    @functools.cache
    def predictions(key: str) -> pa.Table:
        side = sides[key]
        table = side.run.dev_predictions(side.checkpoint) if split == "dev" else side.on_test(on_progress)
        return table.select(["prediction"]).take(rows[key])

    evidence = SplitMetrics(a.utterances, a.run.info.spec, predictions, View.of(gap, class_mix), counted)
    if not user_code.is_usable(evidence.measure):
        raise UserError(f"The gap is the user's own {evidence.measure}. Add --trust-code, or choose another --gap.")
    if not evidence.languages_with_a_gap:
        raise UserError(f"No language has two groups to compare in the {split} split, so it shows no gap. {COMPARABLE}")
    if is_table:
        answers = OtherModel(second, a.run, say, label_map or {}).answers(evidence, split, _ON_TEST * (split == "dev"))
        evidence = evidence.with_answers(answers)
    names = {"first": "first", "second": OTHER if is_table else "second"}
    mine, theirs = map(evidence.estimate, names.values())
    for run in {side.run.location: side.run for side in sides.values() if split == "test"}.values():
        run.test.begin_use("compare")
    origins = {key: {"run": side.run.location, "checkpoint": side.checkpoint} for key, side in sides.items()}
    origins.setdefault("second", {"run": str(second), "checkpoint": OTHER})
    return {key: figures_on(evidence, name, None).as_json() | origins[key] for key, name in names.items()} | {
        "split": split,
        "difference": {name: found.as_json() for name, found in mine.minus(theirs).items()},
        "harm": harm_of(mine, theirs, "the second").as_json(),
        "resampling": evidence.resampler.describe().as_json(),
    }
