"""Fronts and choices, as the terminal shows them. What a mean could hide comes first."""

from collections.abc import Sequence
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
    harms = [own.get("harm") for own in (row.get("each") or {"": row}).values()] if row else []
    for alert in (alert for harm in harms if harm for alert in harm["alerts"]):
        say(f"Caution{whose and f' ({whose})'}: {alert}")


def print_groups(rows: Sequence[tuple[str, dict[str, Any]]], baseline: str = "ERM") -> None:
    harms = [(name, Harm(**row["harm"])) for name, row in rows if row.get("harm")]
    groups, cells = list(dict.fromkeys(group for _, harm in harms for group in harm.groups)), []
    for name, harm in harms:
        own = [f"{g.wf1:.1f}" + (f" ({g.change.difference:+z.1f})" if g.change else "") for g in harm.groups.values()]
        recall = harm.recall_gap
        largest = f"{recall.gap:.1f}: {recall.label}, {recall.language}, {recall.behind} behind" if recall else "–"
        cells.append((name, *own, harm.behind_in_figures or "–", largest))
    if groups:
        mix = MIX_TEXTS[rows[0][1]["class_mix"]]
        print_table(
            f"Each group's W-F1{mix}, with its change from {baseline}",
            ("", *groups, "Behind", "Largest recall gap"),
            cells,
        )
    for name, harm in harms:
        if harm.behind != harm.behind_in_figures:
            say(f"{name}: {behind_text(harm)}")


def _changes(versus: dict[str, Any], row: dict[str, Any]) -> str:
    names = {"score": SCORES[row["scored_by"]], "gap": GAP_NAMES[row["measure"]]}
    return ", ".join(f"{name} {change(Difference(**versus[key]))}" for key, name in names.items() if key in versus)


def print_figures(title: str, rows: Sequence[tuple[str, dict[str, Any]]], worst_language: bool = False) -> None:
    measure = rows[0][1]["measure"]
    columns = {"score": SCORES[rows[0][1]["scored_by"]], "gap": GAP_NAMES[measure]}
    columns |= {} if measure == "avg_gap" else {"avg_gap": "AVG gap"}
    columns |= {"worst_language_gap": "Worst language"} if worst_language else {}
    cells = [(name, row["checkpoint"], *(with_interval(row, key) for key in columns)) for name, row in rows]
    header = ["", "Checkpoint", *columns.values()]
    if (mix := rows[0][1]["class_mix"]) == "equal":
        header, cells = (
            [*header, _OBSERVED],
            [(*own, _observed(row)) for own, (_, row) in zip(cells, rows, strict=True)],
        )
    print_table(title + MIX_TEXTS[mix], header, cells)


def _observed(row: dict[str, Any]) -> str:
    return f"{figure(row['observed']['wf1'])} / {figure(row['observed']['avg_gap'])}"


def print_attributes(row: dict[str, Any], baseline: str = "ERM") -> None:
    for name, own in ((name, Judged(**own)) for name, own in row["each"].items()):
        versus = f", a change of {change(own.change)} from {baseline}" if own.change else ""
        gap = f"{GAP_NAMES[row['measure']]} is {figure(own.gap)} ({interval(own.interval)}){versus}"
        say(f"By {name}, the {gap}. {harm_text(own.harm)}")


def _run_of(row: dict[str, Any]) -> str | None:
    """In a front over several runs."""
    return row["checkpoint"].rpartition(":")[0] or None


def print_front(result: dict[str, Any]) -> None:
    members, score = result["front"], SCORES[result["scored_by"]]
    names = {row["checkpoint"] for row in members}
    references = list({row["checkpoint"]: row for role in ROLES if (row := result[role])}.values())
    references = [row for row in references if row["checkpoint"] not in names]
    if "front_shares" in result:
        shown = {row.name for row in each_model_once([Point(**row, source=_run_of(row)) for row in members])}
        members = [row for row in members if row["checkpoint"] in shown]
    for row in members + references:
        _print_alerts(row, row["checkpoint"])
    columns: dict[str, Any] = {
        "Checkpoint": lambda row: row["checkpoint"] + ("" if row["checkpoint"] in names else " *"),
        score: lambda row: with_interval(row, "score"),
        GAP_NAMES[result["measure"]]: lambda row: with_interval(row, "gap"),
    }
    if result["class_mix"] == "equal":
        columns[_OBSERVED] = _observed
    if "front_shares" in result:
        columns["On front"] = lambda row: "–" if row["front_share"] is None else f"{row['front_share']:.0%}"
        if result["head"]:
            columns[f"{score} − head"] = lambda row: (
                "–"
                if row["checkpoint"] == result["head"]["checkpoint"]
                else change(Difference(**row["versus_head"]["score"]))
            )
    if any("lambda" in row for row in members + references):
        columns |= {"Lambda": lambda row: f"{row['lambda']:.3g}", "Settings": lambda row: settings_text(Point(**row))}
    among = f"{result['checkpoints']} checkpoints"
    if result["judged_on"] == "folds":
        among = f"{result['checkpoints']} probes"
    elif result["head"]:
        among += " and the probes"
    judged = JUDGED_TEXTS[result["judged_on"]] + MIX_TEXTS[result["class_mix"]]
    title = f"The front: {len(members)} of {among}. These are figures {judged}, and so optimistic."
    print_table(title, list(columns), ([cell(row) for cell in columns.values()] for row in members + references))
    if left_out := result.get("left_out"):
        say(f"Left out, since a figure is blank: {some(left_out, 20)}.")
    if result["needs_trust"] and "front_shares" in result:
        say(NEEDS_TRUST)
    if references:
        say("* For reference; not on the front.")
    if "front_shares" in result:
        say("Brackets are approximate 95% intervals. 'On front' is the share of resamples in which it is.")
    say(
        f"Hypervolume {result['hypervolume']:.1f}. "
        f"{len(result['collapsed'])} collapsed ({score} below {result['min_wf1']:.1f})."
    )
    tested: dict[str, Any] = result["erm"] or next(iter(members), {})
    print_noise(result, "ERM's" if result["erm"] else "The first row's", tested.get("intervals", {}).get("gap"))
    print_groups([(row["checkpoint"], row) for row in members + references])
    if fine_tuned := result.get("fine_tuned"):
        _print_fine_tuned(fine_tuned)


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
    say("Dev figures are optimistic. `raysearch confirm` tests this choice on unseen data.")


def print_comparison(result: dict[str, Any]) -> None:
    _print_alerts(result)
    print_figures(
        f"On the {result['split']} split", [(side.capitalize(), result[side]) for side in ("first", "second")]
    )
    say(f"\nFirst minus second, in pairs: {_changes(result['difference'], result['first'])}.")
    say(f"The first, with its changes from the second. {harm_text(Harm(**result['harm']))}")
    print_noise(result, "")
