"""Tables, metrics and the data check, as the terminal shows them."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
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


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(header))
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    say(f"\n{title}")
    console().print(table)


def with_interval(row: dict[str, Any], name: str, intervals: dict[str, Any] | None = None) -> str:
    bounds = (intervals or row.get("intervals") or {}).get(name)
    return f"{figure(row[name])} ({interval(bounds)})" if bounds else figure(row[name])


def print_noise(result: dict[str, Any], whose: str, bounds: list[float] | None = None) -> None:
    if floor := result.get("noise_floor"):
        name, verdict = GAP_NAMES[result["measure"]], noise_text(floor["p_value"], bounds)
        say(
            f"Noise floor: with the groups shuffled, the {name} is {floor['mean']:.1f} on average, and up to "
            f"{floor['upper']:.1f}. {whose} has p = {floor['p_value']:.3f}, so it is {verdict}."
        )
    if note := (result.get("resampling") or {}).get("note"):
        say(note)


def print_metrics(result: dict[str, Any]) -> None:
    each = result.get("each") or {}
    if not any(result.items() >= own.items() for own in each.values()):
        _print_metrics(result)
    for name, own in each.items():
        say(f"\nBy {name}")
        _print_metrics(own)


def _print_metrics(result: dict[str, Any]) -> None:
    intervals, measure = result.get("intervals", {}), result["measure"]
    titles = SCORES | FIGURE_NAMES | {name: GAP_NAMES[name] for name in ("mean_recall_gap", *PARITIES)}
    columns = {
        name: (figures, intervals.get("languages", {}).get(name)) for name, figures in result["languages"].items()
    }
    if len(columns) > 1:
        columns = columns | {"Mean": (result, intervals)}
    rows = [
        [title, *(with_interval(figures, name, bounds) for figures, bounds in columns.values())]
        for name, title in (titles | ({} if measure in titles else {"gap": GAP_NAMES[measure]})).items()
    ]
    print_table(f"{result['count']} utterances, in points{MIX_TEXTS[result['class_mix']]}", ["", *columns], rows)
    if result["class_mix"] == "equal":
        say(observed_text(Observed(**result["observed"])))
    groups = [
        (language, group, own["count"], *(figure(own[name]) for name in ("wf1", "acc", "tpr", "fpr")))
        for language, figures in result["languages"].items()
        for group, own in figures["groups"].items()
    ]
    print_table("Each group", ("Language", "Group", "Utterances", "W-F1", "Accuracy", "TPR", "FPR"), groups)
    if result["behind"]:
        say(f"At an equal class mix, the group behind is {result['behind']}.")
    recalls = [(name, *map(figure, figures["recall_gaps"].values())) for name, figures in result["languages"].items()]
    print_table(
        "Recall gap of each class",
        ("Language", *next(iter(result["languages"].values()))["recall_gaps"]),
        recalls,
    )
    if result["worst_language"] and len(result["languages"]) > 1:
        worst = result["worst_language_gap"]
        say(f"Worst language: {result['worst_language']}, where the {GAP_NAMES[measure]} is {worst:.1f}.")
    if any(figures["avg_gap"] is None for figures in result["languages"].values()):
        say(f"A dash is undefined: that language has no two groups to compare. {COMPARABLE}")
    for note in left_out_of_gaps(result["too_small"], result["unweighed"], result["class_mix"]):
        say(note)
    print_noise(result, "This one", intervals.get("gap"))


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
        taken = ", ".join(name if as_key(own) == name else f"{name} from {own}" for name, own in columns.items())
        unused = result["unused_columns"][file]
        say(f"Read from {file}: {taken}." + (f" Not used: {', '.join(unused)}." if unused else ""))
    labels = list(result["labels"])
    rows = [
        (
            c["split"],
            c["language"],
            c["group"] or "unknown",
            c["count"],
            c["speakers"] or "–",
            *(c["labels"].get(label, 0) for label in labels),
        )
        for c in result["cells"]
    ]
    title = f"{result['utterances']} usable utterances ({duration(result['seconds'])}), {result['left_out']} left out"
    print_table(title, ("Split", "Language", "Group", "Utterances", "Speakers", *labels), rows)
    for problem in result["problems"]:
        say(f"{'Error' if problem['fatal'] else 'Note'}: {problem['message']}")
    say("--json lists every file and speaker concerned." if result["problems"] else "No problems found.")
    if result["label_skew"] and not (skew := LabelSkew(**result["label_skew"])).is_notable:  # or it is a note above
        say(skew.text("the group"))
    texts = (confirmable_text(own["limit"], GAP_NAMES[own["measure"]]) for own in result["confirmable"])
    for text in () if result["lacks"] else texts:  # or it is a note above
        say(text)
