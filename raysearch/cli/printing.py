"""Tables, metrics and the data check, as the terminal shows them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.table import Table

from raysearch.cli.console import console, say
from raysearch.corpus.label_skew import LabelSkew
from raysearch.fairness.measures import PARITIES, SCORES
from raysearch.fairness.metrics import COMPARABLE, Observed
from raysearch.results.wording import (
    FIGURE_NAMES,
    GAP_NAMES,
    MIX_TEXTS,
    confirmable_text,
    duration,
    figure,
    interval,
    left_out_of_gaps,
    noise_text,
    observed_text,
)
from raysearch.text import as_key

_MOST_LABEL_COLUMNS = 12
_MOST_COLUMNS = 8  # a table with more is split if it is too wide, since its cells would be folded to a few letters


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], keys: int = 1) -> None:
    """Print a table. One that has many columns is printed in parts that fit, each with the first `keys` columns."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines if column < len(line)) + 3 for column in range(len(header))]
    parts = [list(range(keys))]
    for column in range(keys, len(header)):
        is_too_wide = sum(widths[index] for index in (*parts[-1], column)) > console().width + 3
        if is_too_wide and len(header) > _MOST_COLUMNS and len(parts[-1]) > keys:
            parts.append(list(range(keys)))
        parts[-1].append(column)
    for number, part in enumerate(parts):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(header))
        for column in part:
            table.add_column(header[column], overflow="fold")
        for line in lines[1:]:
            table.add_row(*(line[column] for column in part if column < len(line)))
        say(f"\n{title}, continued" if number else f"\n{title}")
        console().print(table)


def with_interval(row: dict[str, Any], name: str, intervals: dict[str, Any] | None = None) -> str:
    """Return a row's figure as text, with its interval in brackets if `intervals` or the row has one."""
    bounds = (intervals or row.get("intervals") or {}).get(name)
    return f"{figure(row[name])} ({interval(bounds)})" if bounds else figure(row[name])


def print_noise(result: dict[str, Any], whose: str, bounds: list[float] | None = None) -> None:
    """Print how a gap compares with its noise floor, and any note on the resampling. `whose` names the gap."""
    if floor := result.get("noise_floor"):
        gap_name = GAP_NAMES[result["measure"]]
        verdict = noise_text(floor["p_value"], bounds)
        say(
            f"Noise floor: with the groups shuffled, the {gap_name} is {floor['mean']:.1f} on average, and below "
            f"{floor['upper']:.1f} in 95% of the shuffles. {whose} has p = {floor['p_value']:.3f}, "
            f"so it is {verdict}."
        )
    resampling = result.get("resampling") or {}
    if note := resampling.get("note"):
        say(note)


def print_metrics(result: dict[str, Any]) -> None:
    """Print the metrics, and then those by each attribute. The first are left out if they repeat an attribute's."""
    by_attribute = result.get("each") or {}
    repeats_an_attribute = any(result.items() >= metrics.items() for metrics in by_attribute.values())
    if not repeats_an_attribute:
        _print_metrics(result)
    for name, metrics in by_attribute.items():
        say(f"\nBy {name}")
        _print_metrics(metrics)


def _print_metrics(result: dict[str, Any]) -> None:
    languages = result["languages"]
    _print_language_table(result)
    if result["class_mix"] == "equal":
        say(observed_text(Observed(**result["observed"])))
    _print_group_table(languages)
    if result["behind"]:
        say(f"At an equal class mix, the group behind is {result['behind']}.")
    _print_recall_table(languages)
    if result["worst_language"] and len(languages) > 1:
        gap_name = GAP_NAMES[result["measure"]]
        say(f"Worst language: {result['worst_language']}, where the {gap_name} is {result['worst_language_gap']:.1f}.")
    if any(figures["avg_gap"] is None for figures in languages.values()):
        say(f"A dash is undefined: that language has no two groups to compare. {COMPARABLE}")
    for note in left_out_of_gaps(result["too_small"], result["unweighed"], result["class_mix"]):
        say(note)
    print_noise(result, "This one", result.get("intervals", {}).get("gap"))


def _print_language_table(result: dict[str, Any]) -> None:
    intervals = result.get("intervals", {})
    titles = SCORES | FIGURE_NAMES | {name: GAP_NAMES[name] for name in ("mean_recall_gap", *PARITIES)}
    if result["measure"] not in titles:
        titles["gap"] = GAP_NAMES[result["measure"]]
    columns = {
        language: (figures, intervals.get("languages", {}).get(language))
        for language, figures in result["languages"].items()
    }
    if len(columns) > 1:
        columns["Mean"] = (result, intervals)
    rows = [
        [title, *(with_interval(figures, name, bounds) for figures, bounds in columns.values())]
        for name, title in titles.items()
    ]
    print_table(f"{result['count']} utterances, in points{MIX_TEXTS[result['class_mix']]}", ["", *columns], rows)


def _print_group_table(languages: dict[str, Any]) -> None:
    rows = [
        (language, group, rates["count"], *(figure(rates[name]) for name in ("wf1", "acc", "tpr", "fpr")))
        for language, figures in languages.items()
        for group, rates in figures["groups"].items()
    ]
    print_table("Each group", ("Language", "Group", "Utterances", "W-F1", "Accuracy", "TPR", "FPR"), rows)


def _print_recall_table(languages: dict[str, Any]) -> None:
    classes = list(next(iter(languages.values()))["recall_gaps"])
    rows = [(language, *map(figure, figures["recall_gaps"].values())) for language, figures in languages.items()]
    print_table("Recall gap of each class", ("Language", *classes), rows)


def print_baselines(result: dict[str, Any]) -> None:
    rows = [
        (
            row["subject"],
            "yes" if row["transcripts"] else "no",
            *(with_interval(row, name) for name in ("wf1", "acc", "avg_gap")),
            figure(row["unparsed"]),
        )
        for row in result["baselines"]
    ]
    header = ("Subject", "Transcripts", "W-F1", "Accuracy", "AVG gap", "Unparsed %")
    print_table(f"Zero-shot, on split: {result['split']}. An unparsed answer counts as wrong.", header, rows)
    for row in result["baselines"]:
        if row["unable"]:
            say(f"{row['subject']} was unable, so its gap means nothing: {row['unable']}.")
    for name, cause in result["failed"].items():
        say(f"{name} was not evaluated: {cause}")


def print_check(result: dict[str, Any]) -> None:
    for file, columns in result["columns"].items():
        taken = [name if as_key(header) == name else f"{name} from {header}" for name, header in columns.items()]
        line = f"Read from {file}: {', '.join(taken)}."
        if unused := result["unused_columns"][file]:
            line += f" Not used: {', '.join(unused)}."
        say(line)
    labels = list(result["labels"]) if len(result["labels"]) <= _MOST_LABEL_COLUMNS else []
    rows = [
        (
            cell["split"],
            cell["language"],
            cell["group"] or "unknown",
            cell["count"],
            cell["speakers"] or "–",
            *(cell["labels"].get(label, 0) for label in labels),
        )
        for cell in result["cells"]
    ]
    title = f"{result['utterances']} usable utterances ({duration(result['seconds'])}), {result['left_out']} left out"
    print_table(title, ("Split", "Language", "Group", "Utterances", "Speakers", *labels), rows, keys=3)
    if not labels and result["labels"]:
        _print_label_counts(result)
    for problem in result["problems"]:
        say(f"{'Error' if problem['fatal'] else 'Note'}: {problem['message']}")
    say("--json lists every file and speaker concerned." if result["problems"] else "No problems found.")
    # A notable skew, and whatever the test split lacks, have already been printed among the problems.
    if result["label_skew"]:
        skew = LabelSkew(**result["label_skew"])
        if not skew.is_notable:
            say(skew.text("the group"))
    if not result["lacks"]:
        for confirmable in result["confirmable"]:
            say(confirmable_text(confirmable["limit"], GAP_NAMES[confirmable["measure"]]))


def _print_label_counts(result: dict[str, Any]) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in result["cells"]:
        counts[cell["split"]].update(cell["labels"])
    rows = [(label, *(of_split[label] for of_split in counts.values())) for label in result["labels"]]
    print_table("Utterances of each label. --json has them for each group", ("Label", *counts), rows)
