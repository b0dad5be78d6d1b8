"""What `evaluate` prints besides the metrics: each class, the calibration, and the recording conditions."""

from typing import Any

from raysearch.cli.printing import print_table
from raysearch.report.reliability_tables import conditions_table
from raysearch.results.wording import MIX_TEXTS, figure
from raysearch.runs.conditions import ConditionTable

_WIDEST_MATRIX = 10  # classes. Of more, only each one's commonest mistake is printed


def print_reliability(result: dict[str, Any]) -> None:
    _print_classes(result["recalls"], result["confusion"])
    calibration = result["calibration"]
    keys = ("confidence", "accuracy", "error", "error_if_calibrated")
    print_table(
        "Calibration, in points",
        ["", "Mean confidence", "Accuracy", "Calibration error", "Error by chance"],
        [
            [name, *(figure(figures[key]) for key in keys)]
            for name, figures in [("All", calibration["all"]), *calibration["groups"].items()]
            if figures
        ],
    )
    if result["conditions"]:
        conditions = ConditionTable(**result["conditions"])
        table = conditions_table(conditions)
        title = f"Under other conditions{MIX_TEXTS[conditions.class_mix]}, with paired changes and their 95% intervals"
        print_table(title, table.header, table.rows)


def _print_classes(recalls: dict[str, Any], confusion: dict[str, list[float]]) -> None:
    classes = list(confusion)
    columns = [recalls["all"], *recalls["groups"].values()]
    rows = [[label, *(figure(column[label]) for column in columns)] for label in classes]
    print_table("Recall of each class", ["Class", "All", *recalls["groups"]], rows)
    if len(classes) <= _WIDEST_MATRIX:
        rows = [[label, *(figure(share, 0) for share in shares)] for label, shares in confusion.items()]
        print_table("Confusion: the per cent of each true class that got each answer", ["True", *classes], rows)
        return
    rows = []
    for label, shares in confusion.items():
        share, mistake = max((share, other) for other, share in zip(classes, shares, strict=True) if other != label)
        rows.append([label, mistake if share else "–", figure(share, 0)])
    print_table("Each class's commonest mistake. --json has the whole matrix", ["True", "Taken for", "Per cent"], rows)
