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
from raysearch.results.several_runs import matching_rows, utterances_in
from raysearch.results.split_metrics import OTHER, SplitMetrics, counted_in_test, require_test_split
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.scoring.copies import record_test_copies
from raysearch.scoring.held_out import predictions_on_test
from raysearch.scoring.model_host import model_host

_TEST_SPLIT_HINT = " --split test compares on the test split, after which a `confirm` there is only exploratory."


class _ComparedCheckpoint:
    """One side of a comparison: a checkpoint of a run, with the utterances of the split that is compared."""

    def __init__(self, text: str | Path, split: str, trust_code: bool, on_progress: OnProgress) -> None:
        named = re.fullmatch(r"(.+):(t\d+-e\d+|p\d+|erm|paper|head|head-plain)", str(text))
        self.run = RunFolder.open(named[1] if named else text, trust_code)
        name = named[2] if named else None
        self.checkpoint = Results.with_checkpoint(self.run, name).row(name).name
        self._trust_code = trust_code
        if split == "test":
            self.utterances = require_test_split(self.run)
            record_test_copies(self.run, on_progress)
            self.counted = counted_in_test(self.run)
        else:
            self.utterances = utterances_in(self.run, split)
            self.counted = [True] * len(self.utterances)

    def on_test(self, on_progress: OnProgress) -> pa.Table:
        """Return the checkpoint's predictions on the test split, making them if the run has none."""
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
    """Compare two models in pairs, on the same utterances.

    Args:
        first: `RUN:CHECKPOINT`, `RUN:erm`, `RUN:paper`, or `RUN` for the run's choice.
        second: The same, or a table of another model's answers with `audio` and `prediction`.
        split: `dev`, or `test`, which each run records as a use of its test split.
        gap: The measure of the gap, such as `avg_gap`. The default is the spec's `search.gap`.
        class_mix: `equal` weighs every group to the same class shares, and `observed` does not. The default is the
            spec's `search.class_mix`.
        label_map: Renames the answers in the table.
        trust_code: Whether to import the user's own code that a stored run or export names.
        say: Called with each note or warning for the user.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        The figures of `first` and `second`, their `difference` (first minus second), and the `harm` to any group.

    Raises:
        UserError: A run, checkpoint or table cannot be used, the two have different utterances, or no language has
            two groups to compare.
    """
    if split not in ("dev", "test"):
        raise UserError(f"--split is {split!r}. Choose dev or test.")
    second = as_file(second)
    first_side = _ComparedCheckpoint(first, split, trust_code, on_progress)
    sides = {"first": first_side}
    rows = {"first": list(range(len(first_side.utterances)))}  # each side's rows, in the order of the first's
    counted = first_side.counted
    is_table = Path(second).expanduser().is_file()
    if not is_table:
        if label_map:
            raise UserError(f"--map renames the answers in a table, but {second} is no file.")
        second_side = _ComparedCheckpoint(second, split, trust_code, on_progress)
        sides["second"] = second_side
        rows["second"] = matching_rows(first_side.run, second_side.run, split)
        counted = [counts and second_side.counted[twin] for counts, twin in zip(counted, rows["second"], strict=True)]

    @functools.cache
    def predictions(key: str) -> pa.Table:
        side = sides[key]
        table = side.run.dev_predictions(side.checkpoint) if split == "dev" else side.on_test(on_progress)
        return table.select(["prediction"]).take(rows[key])

    view = View.of(gap, class_mix)
    metrics = SplitMetrics(first_side.utterances, first_side.run.info.spec, predictions, view, counted)
    if not user_code.is_usable(metrics.measure):
        raise UserError(f"The gap is the user's own {metrics.measure}. Add --trust-code, or choose another --gap.")
    if not metrics.languages_with_a_gap:
        raise UserError(f"No language has two groups to compare in the {split} split, so it shows no gap. {COMPARABLE}")
    if is_table:
        hint = _TEST_SPLIT_HINT if split == "dev" else ""
        other = OtherModel(second, first_side.run, say, label_map or {})
        metrics = metrics.with_answers(other.answers(metrics, split, hint))

    names = {"first": "first", "second": OTHER if is_table else "second"}
    first_estimate = metrics.estimate(names["first"])
    second_estimate = metrics.estimate(names["second"])
    if split == "test":
        distinct_runs = {side.run.location: side.run for side in sides.values()}
        for run in distinct_runs.values():
            run.test.begin_use("compare")

    origins = {key: {"run": side.run.location, "checkpoint": side.checkpoint} for key, side in sides.items()}
    origins.setdefault("second", {"run": str(second), "checkpoint": OTHER})
    figures = {key: figures_on(metrics, name, None).as_json() | origins[key] for key, name in names.items()}
    differences = first_estimate.minus(second_estimate)
    return figures | {
        "split": split,
        "difference": {name: difference.as_json() for name, difference in differences.items()},
        "harm": harm_of(first_estimate, second_estimate, "the second").as_json(),
        "resampling": metrics.resampler.describe().as_json(),
    }
