"""Results as the terminal shows them."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from raysearch.analysis.front import Point
from raysearch.analysis.wording import FIGURE_NAMES, GAP_NAMES, duration, figure, interval, savings, settings_text
from raysearch.cli.console import console, say


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(header))
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    say(f"\n{title}")
    console().print(table)


def _with_interval(row: dict[str, Any], name: str, intervals: dict[str, Any] | None = None) -> str:
    bounds = (intervals or row.get("intervals") or {}).get(name)
    return f"{figure(row[name])} ({interval(bounds)})" if bounds else figure(row[name])


def print_figures(title: str, rows: Sequence[tuple[str, dict[str, Any]]]) -> None:
    cells = [(name, row["checkpoint"], _with_interval(row, "wf1"), _with_interval(row, "gap")) for name, row in rows]
    print_table(title, ("", "Checkpoint", "W-F1", GAP_NAMES[rows[0][1]["measure"]]), cells)


def _print_noise(result: dict[str, Any], whose: str) -> None:
    if floor := result.get("noise_floor"):
        say(
            f"Noise floor: shuffled groups give a gap of {floor['mean']:.1f} on average, "
            f"and up to {floor['upper']:.1f}. "
            f"{whose} gap has p = {floor['p_value']:.3f}."
        )
    if note := (result.get("resampling") or {}).get("note"):
        say(note)


def print_front(result: dict[str, Any]) -> None:
    members = result["front"]
    names = {row["checkpoint"] for row in members}
    references = [row for row in (result["erm"], result["paper"]) if row and row["checkpoint"] not in names]
    columns: dict[str, Any] = {
        "Checkpoint": lambda row: row["checkpoint"] + ("" if row["checkpoint"] in names else " *"),
        "W-F1": lambda row: _with_interval(row, "wf1"),
        GAP_NAMES[result["measure"]]: lambda row: _with_interval(row, "gap"),
    }
    if "front_shares" in result:
        columns["On front"] = lambda row: "–" if row["front_share"] is None else f"{row['front_share']:.0%}"
    if any("lambda" in row for row in members + references):
        columns |= {"Lambda": lambda row: f"{row['lambda']:.3g}", "Settings": lambda row: settings_text(Point(**row))}
    title = (
        f"The front: {len(members)} of {result['checkpoints']} checkpoints. These are dev figures, and so optimistic."
    )
    print_table(title, list(columns), ([cell(row) for cell in columns.values()] for row in members + references))
    if references:
        say("* For reference; not on the front.")
    if "front_shares" in result:
        say("Brackets are approximate 95% intervals. 'On front' is the share of resamples in which it is.")
    say(
        f"Hypervolume {result['hypervolume']:.1f}. "
        f"{len(result['collapsed'])} collapsed (W-F1 below {result['min_wf1']:.1f})."
    )
    _print_noise(result, "ERM's" if result["erm"] else "The first row's")


def print_status(result: dict[str, Any]) -> None:
    left = "" if result["seconds_left"] is None else f", about {duration(result['seconds_left'])} left"
    say(f"{result['run']}: {result['state']}, {result['done']} of {result['trials']} trials done{left}.")
    if result["state"] == "interrupted":
        say("The command that began it resumes it.")
    if result["state"] == "out of time":
        say("It has used search.max_hours. With a larger one, the command that began it goes on.")
    if result["trials"] > 1 and result["checkpoints"]:
        say(savings(result["epochs"], len(result["stopped"])))
    for failure in result["failed"]:
        say(f"Trial {failure['trial']} {failure['reason']}: {failure['cause']}")
    if result["checkpoints"]:
        print_front(result)


def print_metrics(result: dict[str, Any]) -> None:
    intervals = result.get("intervals", {})
    columns = {
        name: (figures, intervals.get("languages", {}).get(name)) for name, figures in result["languages"].items()
    }
    every = [*columns.values(), (result, intervals)]
    rows = [
        [title, *(_with_interval(figures, name, bounds) for figures, bounds in every)]
        for name, title in (FIGURE_NAMES | GAP_NAMES).items()
    ]
    print_table(f"{result['count']} utterances, in points", ["", *columns, "Mean"], rows)
    groups = [
        (language, group, own["count"], *(figure(own[name]) for name in ("wf1", "acc", "tpr", "fpr")))
        for language, figures in result["languages"].items()
        for group, own in figures["groups"].items()
    ]
    print_table("Each group", ("Language", "Group", "Utterances", "W-F1", "Accuracy", "TPR", "FPR"), groups)
    recalls = [(name, *map(figure, figures["recall_gaps"].values())) for name, figures in result["languages"].items()]
    print_table(
        "Recall gap of each class",
        ("Language", *next(iter(result["languages"].values()))["recall_gaps"]),
        recalls,
    )
    if result["worst_language"]:
        say(f"Worst language: {result['worst_language']}, with a gap of {result['worst_language_gap']:.1f}.")
    if any(figures["avg_gap"] is None for figures in result["languages"].values()):
        say("A dash is undefined: that language has fewer than two groups, or they share no class.")
    _print_noise(result, "This")


def print_baselines(result: dict[str, Any]) -> None:
    rows = [
        (
            row["subject"],
            "yes" if row["transcripts"] else "no",
            *(_with_interval(row, name) for name in ("wf1", "acc", "avg_gap")),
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


def print_confirmable(limit: float | None) -> None:
    if limit is None:
        say("There is no test split with two groups in a language, so no gap could be confirmed.")
    else:
        say(f"The test split could confirm a limit on the gap of about {limit:.1f} points, and no smaller.")


def print_check(result: dict[str, Any]) -> None:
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
    print_confirmable(result["smallest_confirmable_gap"])


def print_selection(result: dict[str, Any]) -> None:
    say(result["reason"])
    if versus := result.get("versus_erm"):
        changes = [
            f"{FIGURE_NAMES.get(n, n)} {versus[n]['difference']:+.1f} ({interval(versus[n]['interval'])})"
            for n in ("wf1", "gap")
        ]
        say(f"Against ERM ({result['erm']['checkpoint']}): {', '.join(changes)}.")
    if result["checkpoint"]:
        say("Dev figures are optimistic. `raysearch confirm` tests a claim on unseen data.")


def print_confirmation(result: dict[str, Any]) -> None:
    if result["tested"]:
        rows = [("passed" if row["passed"] else "failed", row) for row in result["tested"]]
        print_figures(
            "On the test split, in the order tested",
            rows + ([("ERM", result["erm"])] if result["erm"] else []),
        )
    if seeds := result.get("seeds"):
        figures = [(side, name) for side in ("chosen", "erm") for name in ("wf1", "gap")]
        cells = [
            (
                run["seed"],
                *(figure(run[side][name]) for side, name in figures),
                "yes" if run["met_rule_on_dev"] else "no",
            )
            for run in seeds["runs"]
        ]
        cells += [(key, *(figure(seeds[side][name][key]) for side, name in figures), "") for key in ("mean", "sd")]
        header = ("Seed", "W-F1", "Gap", "ERM W-F1", "ERM gap", "Met the rule on dev")
        print_table("The same settings with other seeds, on the test split", header, cells)
    say(f"\n{result['reason']}")
    for note in (
        (result.get("resampling") or {}).get("note"),
        result["warning"] and f"Warning: {result['warning']}",
    ):
        if note:
            say(note)
