"""A verdict in words, the same in the terminal, the report and the card."""

from raysearch.corpus.values.bands import column_of
from raysearch.fairness.claims import Bound
from raysearch.results.claims.testing import HOPELESS
from raysearch.results.claims.verdicts import Verdict, ladder_text
from raysearch.results.split_metrics import OTHER
from raysearch.results.wording import GAP_NAMES, change

_FIGURES = {
    "gap": "{gap}",
    "worst_language_gap": "worst-language {gap}",
    "gap_minus_erm": "{gap} minus {baseline}'s",
    "wf1_drop": "{score} cost against {baseline}",
    "recall_gap": "largest recall gap",
    "group_drop": "largest cost to a group",
    "behind_drop": "W-F1 gain for {group}",
}


def place_of(verdict: Verdict) -> str:
    return "on new speakers" if verdict.data else "on the test split"


def collapse_text(verdict: Verdict) -> str:
    """Describe the subject's first collapse, which is the one over all languages if there is one."""
    collapse = (verdict.figures.collapses or [])[0]
    where = f"in {collapse.language}" if collapse.language else "on the tested clips"
    return (
        f"it has collapsed {where}: its {verdict.rule.score_name} of {collapse.score:.1f} is below "
        f"{collapse.min_score:.1f}, and a model that tells no emotions apart has no gap either"
    )


def levelling_down(verdict: Verdict) -> list[str]:
    """Return a warning for each gap that closed without lifting the group behind."""
    alerts = [harm.alerts[0] for harm in verdict.figures.harms if harm.levelled_down]
    baseline = verdict.other or verdict.erm
    versus = verdict.versus_other or verdict.versus_erm or {}
    if alerts or verdict.rule.each or not (baseline and baseline.harm and verdict.harm and "gap" in versus):
        return alerts
    behind = str(baseline.harm.behind)
    group = verdict.harm.groups.get(behind)
    if versus["gap"].difference < 0 and group and group.change and group.change.difference <= 0:
        return [
            f"The {verdict.rule.gap_name} closes only by levelling down: the group behind ({behind}) gains nothing, "
            f"as its W-F1 changes by {group.change.difference:+z.1f}."
        ]
    return []


def cautions(verdict: Verdict) -> list[str]:
    """Return the warnings that come before the headline."""
    alerts = [alert for harm in verdict.figures.harms for alert in harm.alerts]
    return list(dict.fromkeys([*levelling_down(verdict), *alerts]))


def headline(verdict: Verdict) -> str:
    """Return the verdict in one sentence, which leads with what was shown."""
    name = verdict.figures.checkpoint
    where = place_of(verdict)
    passed = verdict.figures.passed
    if verdict.void:
        return f"Cannot confirm for {name} that {verdict.claim}, because {verdict.void}."
    if verdict.exploratory:
        held = verdict.claim if passed else ladder_text([rung.claim for rung in verdict.ladder if rung.passed])
        support = f"support, for {name}, that {held}" if held else f"do not support, for {name}, that {verdict.claim}"
        return f"Exploratory, and no finding: clips that had been used before {support}."
    if verdict.confirmed:
        return f"Confirmed for {name} {where}: {verdict.claim}."
    failed = next((rung.claim for rung in verdict.ladder if not rung.passed), verdict.claim)
    if verdict.shown:
        return f"Shown for {name} {where}: {verdict.shown}; but it cannot be confirmed that {failed}."
    return f"Cannot confirm for {name} {where} that {failed}."


def _bound_text(bound: Bound, verdict: Verdict) -> str:
    rule = verdict.rule
    sign = -1 if bound.figure == "behind_drop" else 1  # that drop is shown as a gain
    words = {"gap": GAP_NAMES[rule.measure], "score": rule.score_name, "baseline": OTHER if verdict.other else "ERM"}
    name = _FIGURES[bound.figure].format(**words, group=bound.group)
    by = f"by {column_of(bound.attribute)}, " if bound.attribute and not bound.group else ""
    return f"{by}{name} {sign * bound.value:z.1f}, one-sided 95% bound {sign * bound.upper:z.1f}"


def outlook(verdict: Verdict) -> str | None:
    """Say how much more data it would take, if the bounds did not hold."""
    if verdict.figures.passed or verdict.void:
        return None
    factor = verdict.data_factor
    if factor is None:
        return "The test figure itself misses the limit, so no number of speakers follows from it."
    if factor > HOPELESS:
        return "The test figure is so close to the limit that no likely amount of data would settle it."
    text = f"If its figures stayed as measured, about {factor:.1f} times the test data would give it an even chance."
    sizes = [
        f"{verdict.speakers[group] + more} {group} speakers ({more} more than here)"
        for group, more in verdict.more_speakers.items()
    ]
    if sizes:
        text += f" For four chances in five, collect a new test set of {' and '.join(sizes)}."
        text += " `raysearch confirm --data NEW.csv` tests on it."
    return text


def _cost(verdict: Verdict) -> str | None:
    versus = verdict.versus_other or verdict.versus_erm
    if not versus:
        return None if verdict.erm else "The run has no ERM trial, so the cost against it is unknown."
    gaps = {f" by {column_of(name)}": judged.change for name, judged in verdict.figures.each.items()}
    if not gaps:
        gaps = {"": versus.get("gap")}
    changes = "".join(f" and the {GAP_NAMES[verdict.rule.measure]}{by} by {change(gap)}" for by, gap in gaps.items())
    score = change(versus["score"])
    return f"Against {OTHER if verdict.other else 'ERM'}, {verdict.rule.score_name} changes by {score}{changes}."


def details(verdict: Verdict) -> list[str]:
    bounds = "; ".join(_bound_text(bound, verdict) for bound in verdict.figures.bounds)
    return list(filter(None, [f"The bounds: {bounds}.", outlook(verdict), _cost(verdict), *verdict.caveats]))


def reason_of(verdict: Verdict) -> str:
    """Return the whole verdict in words. A gap that closed only by levelling down is mentioned first."""
    return " ".join([*levelling_down(verdict), headline(verdict), *details(verdict)])
