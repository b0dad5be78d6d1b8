"""Fronts and choices, as the terminal shows them. What a mean could hide comes first."""

from collections.abc import Callable, Sequence
from typing import Any

from raysearch.cli.console import say
from raysearch.cli.printing import print_noise, print_table, with_interval
from raysearch.errors import some
from raysearch.fairness.harm import Harm
from raysearch.fairness.intervals import Difference
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import Observed
from raysearch.results.front import Point, each_model_once
from raysearch.results.split_metrics import Judged
from raysearch.results.wording import (
    GAP_NAMES,
    JUDGED_TEXTS,
    MIX_TEXTS,
    NEEDS_TRUST,
    ROLES,
    behind_text,
    change,
    duration,
    figure,
    harm_text,
    interval,
    observed_text,
    savings,
    settings_text,
)

_OBSERVED = "Observed W-F1 / AVG gap"


def _print_alerts(row: dict[str, Any] | None, whose: str = "") -> None:
    """Print a row's alerts of harm: those of each attribute if it has attributes, and otherwise its own."""
    if not row:
        return
    prefix = f"Caution ({whose})" if whose else "Caution"
    parts = row["each"].values() if row.get("each") else [row]
    for part in parts:
        if harm := part.get("harm"):
            for alert in harm["alerts"]:
                say(f"{prefix}: {alert}")


def print_groups(rows: Sequence[tuple[str, dict[str, Any]]], baseline: str = "ERM") -> None:
    """Print each group's W-F1 and its change from the baseline. `rows` pairs each model's name with its figures."""
    harms = [(name, Harm(**row["harm"])) for name, row in rows if row.get("harm")]
    groups = list(dict.fromkeys(group for _, harm in harms for group in harm.groups))
    if groups:
        mix = MIX_TEXTS[rows[0][1]["class_mix"]]
        print_table(
            f"Each group's W-F1{mix}, with its change from {baseline}",
            ("", *groups, "Behind", "Largest recall gap"),
            [(name, *_harm_cells(harm)) for name, harm in harms],
        )
    for name, harm in harms:
        if harm.behind != harm.behind_in_figures:
            say(f"{name}: {behind_text(harm)}")


def _harm_cells(harm: Harm) -> list[str]:
    cells = []
    for group in harm.groups.values():
        cell = f"{group.wf1:.1f}"
        if group.change:
            cell += f" ({group.change.difference:+z.1f})"
        cells.append(cell)
    cells.append(harm.behind_in_figures or "–")
    recall = harm.recall_gap
    cells.append(f"{recall.gap:.1f}: {recall.label}, {recall.language}, {recall.behind} behind" if recall else "–")
    return cells


def _changes(versus: dict[str, Any], row: dict[str, Any]) -> str:
    """Return the differences in `versus` as text, under the names of the row's score and gap."""
    names = {"score": SCORES[row["scored_by"]], "gap": GAP_NAMES[row["measure"]]}
    return ", ".join(f"{name} {change(Difference(**versus[key]))}" for key, name in names.items() if key in versus)


def print_figures(title: str, rows: Sequence[tuple[str, dict[str, Any]]], worst_language: bool = False) -> None:
    """Print a table of scores and gaps. `rows` pairs each model's name with its figures."""
    _, first = rows[0]
    columns = {"score": SCORES[first["scored_by"]], "gap": GAP_NAMES[first["measure"]]}
    if first["measure"] != "avg_gap":
        columns["avg_gap"] = "AVG gap"
    if worst_language:
        columns["worst_language_gap"] = "Worst language"
    header = ["", "Checkpoint", *columns.values()]
    shows_observed = first["class_mix"] == "equal"
    if shows_observed:
        header.append(_OBSERVED)
    lines = []
    for name, row in rows:
        cells = [name, row["checkpoint"], *(with_interval(row, key) for key in columns)]
        if shows_observed:
            cells.append(_observed(row))
        lines.append(cells)
    print_table(title + MIX_TEXTS[first["class_mix"]], header, lines)


def _observed(row: dict[str, Any]) -> str:
    return f"{figure(row['observed']['wf1'])} / {figure(row['observed']['avg_gap'])}"


def print_attributes(row: dict[str, Any], baseline: str = "ERM") -> None:
    """Print a sentence on the gap and the harm for each attribute that was judged by itself."""
    for name, fields in row["each"].items():
        judged = Judged(**fields)
        versus = f", a change of {change(judged.change)} from {baseline}" if judged.change else ""
        gap = f"{GAP_NAMES[row['measure']]} is {figure(judged.gap)} ({interval(judged.interval)}){versus}"
        say(f"By {name}, the {gap}. {harm_text(judged.harm)}")


def _run_of(row: dict[str, Any]) -> str | None:
    """Return the run that a checkpoint's name begins with, as it does in a front over several runs."""
    return row["checkpoint"].rpartition(":")[0] or None


def print_front(result: dict[str, Any]) -> None:
    """Print the front with its references, its noise floor and each group's figures."""
    was_resampled = "front_shares" in result
    members = [row for row in result["front"] if row.get("offered", True)]
    on_front = {row["checkpoint"] for row in members}
    by_checkpoint = {result[role]["checkpoint"]: result[role] for role in ROLES if result[role]}
    references = [row for name, row in by_checkpoint.items() if name not in on_front]
    if was_resampled:
        distinct = {point.name for point in each_model_once([Point(**row, source=_run_of(row)) for row in members])}
        members = [row for row in members if row["checkpoint"] in distinct]
    rows = members + references

    for row in rows:
        _print_alerts(row, row["checkpoint"])
    columns = _front_columns(result, rows, on_front)
    cells = [[cell_of(row) for cell_of in columns.values()] for row in rows]
    print_table(_front_title(result, len(members)), list(columns), cells)

    if poor_trades := [row["checkpoint"] for row in result["front"] if not row.get("offered", True)]:
        cost = SCORES[result["scored_by"]]
        say(f"Not offered, since they give up {cost} for a gap that is smaller only within noise: {some(poor_trades)}.")
    if left_out := result.get("left_out"):
        say(f"Left out, since a figure is blank: {some(left_out, 20)}.")
    if result["needs_trust"] and was_resampled:
        say(NEEDS_TRUST)
    if references:
        say("* For reference only.")
    if was_resampled:
        say("Brackets are approximate 95% intervals. 'On front' is the share of resamples in which it is.")
    say(
        f"Hypervolume {result['hypervolume']:.1f}. "
        f"{len(result['collapsed'])} collapsed ({SCORES[result['scored_by']]} below {result['min_wf1']:.1f})."
    )
    tested: dict[str, Any] = result["erm"] or next(iter(members), {})
    print_noise(result, "ERM's" if result["erm"] else "The first row's", tested.get("intervals", {}).get("gap"))
    print_groups([(row["checkpoint"], row) for row in rows])
    if fine_tuned := result.get("fine_tuned"):
        _print_fine_tuned(fine_tuned)
    if result.get("findings"):
        say("\n".join(["", "Which settings matter", *result["findings"]]))


def _front_columns(
    result: dict[str, Any], rows: Sequence[dict[str, Any]], on_front: set[str]
) -> dict[str, Callable[[dict[str, Any]], str]]:
    """Return the columns of the front's table: for each heading, a function from a row to its cell."""
    score_name = SCORES[result["scored_by"]]
    columns: dict[str, Callable[[dict[str, Any]], str]] = {
        "Checkpoint": lambda row: row["checkpoint"] + ("" if row["checkpoint"] in on_front else " *"),
        score_name: lambda row: with_interval(row, "score"),
        GAP_NAMES[result["measure"]]: lambda row: with_interval(row, "gap"),
    }
    if result["class_mix"] == "equal":
        columns[_OBSERVED] = _observed
    if "front_shares" in result:
        columns["On front"] = lambda row: "–" if row["front_share"] is None else f"{row['front_share']:.0%}"
        if result["head"]:
            columns[f"{score_name} − head"] = lambda row: _versus_head(row, result["head"])
    if any("lambda" in row for row in rows):
        columns["Lambda"] = lambda row: f"{row['lambda']:.3g}"
        columns["Settings"] = lambda row: settings_text(Point(**row))
    return columns


def _versus_head(row: dict[str, Any], head: dict[str, Any]) -> str:
    if row["checkpoint"] == head["checkpoint"]:
        return "–"
    return change(Difference(**row["versus_head"]["score"]))


def _front_title(result: dict[str, Any], size: int) -> str:
    among = f"{result['checkpoints']} checkpoints"
    if result["judged_on"] == "folds":
        among = f"{result['checkpoints']} probes"
    elif result["head"]:
        among += " and the probes"
    judged = JUDGED_TEXTS[result["judged_on"]] + MIX_TEXTS[result["class_mix"]]
    return f"The front: {size} of {among}. These are figures {judged}, and so optimistic."


def _print_fine_tuned(stage: dict[str, Any]) -> None:
    rows = {row["checkpoint"]: row for row in (*stage["front"], stage["erm"], stage["paper"], stage["head"]) if row}
    print_table(
        f"The fine-tuned trials' front and references, on dev alone{MIX_TEXTS[stage['class_mix']]}",
        ["Checkpoint", SCORES[stage["scored_by"]], GAP_NAMES[stage["measure"]], "Settings"],
        (
            [name, with_interval(row, "score"), with_interval(row, "gap"), settings_text(Point(**row))]
            for name, row in rows.items()
        ),
    )


def print_status(result: dict[str, Any]) -> None:
    left = "" if result["seconds_left"] is None else f", about {duration(result['seconds_left'])} left"
    probes = f"{result['probes']} probes fitted, " if result["probes"] else ""
    say(f"{result['run']}: {result['state']}, {probes}{result['done']} of {result['trials']} trials done{left}.")
    if result["state"] == "interrupted":
        say("The command that began it resumes it.")
    if result["state"] == "out of time":
        say("It has used search.max_hours. With a larger one, the command that began it goes on.")
    if result["trials"] > 1 and result["epochs"]["trained"]:
        say(savings(result["epochs"], len(result["stopped"])))
    for failure in result["failed"]:
        say(f"Trial {failure['trial']} {failure['reason']}: {failure['cause']}")
    for failure in result["earlier_failures"]:
        say(f"Trial {failure['trial']} had failed before, and was tried again: {failure['cause']}")
    if result["checkpoints"] or result["head"]:
        print_front(result)


def print_selection(result: dict[str, Any]) -> None:
    _print_alerts(result)
    say(result["reason"])
    if not result["checkpoint"]:
        return
    if result["versus_erm"] and result["checkpoint"] != result["erm"]["checkpoint"]:
        versus = {"score": result["versus_erm"]["score"]} if result["each"] else result["versus_erm"]
        say(f"Against ERM ({result['erm']['checkpoint']}): {_changes(versus, result)}.")
    if result["class_mix"] == "equal":
        say(observed_text(Observed(**result["observed"])))
    if not result["each"]:
        say(harm_text(Harm(**result["harm"])))
    print_attributes(result)
    say("These figures are optimistic. `raysearch confirm` tests this choice on unseen data.")


def print_comparison(result: dict[str, Any]) -> None:
    _print_alerts(result)
    print_figures(
        f"On the {result['split']} split", [(side.capitalize(), result[side]) for side in ("first", "second")]
    )
    say(f"\nFirst minus second, in pairs: {_changes(result['difference'], result['first'])}.")
    say(f"The first, with its changes from the second. {harm_text(Harm(**result['harm']))}")
    print_noise(result, "")
