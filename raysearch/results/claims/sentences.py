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
    """Of the subject's first collapse, which is the overall one if there is one."""
    collapse = (verdict.figures.collapses or [])[0]
    where = f"in {collapse.language}" if collapse.language else "on the tested clips"
    return (
        f"it has collapsed {where}: its {verdict.rule.score_name} of {collapse.score:.1f} is below "
        f"{collapse.min_score:.1f}, and a model that tells no emotions apart has no gap either"
    )


def levelling_down(verdict: Verdict) -> list[str]:
    """A gap that closed without lifting the group behind."""
    found = [harm.alerts[0] for harm in verdict.figures.harms if harm.levelled_down]
    baseline, versus = verdict.other or verdict.erm, verdict.versus_other or verdict.versus_erm or {}
    if found or verdict.rule.each or not (baseline and baseline.harm and verdict.harm and "gap" in versus):
        return found
    group = verdict.harm.groups.get(behind := str(baseline.harm.behind))
    if versus["gap"].difference < 0 and group and group.change and group.change.difference <= 0:
        return [
            f"The {verdict.rule.gap_name} closes only by levelling down: the group behind ({behind}) gains nothing, "
            f"as its W-F1 changes by {group.change.difference:+z.1f}."
        ]
    return []


def cautions(verdict: Verdict) -> list[str]:
    """What is said before the headline."""
    alerts = [alert for harm in verdict.figures.harms for alert in harm.alerts]
    return list(dict.fromkeys([*levelling_down(verdict), *alerts]))


def headline(verdict: Verdict) -> str:
    """One sentence, which leads with what was shown."""
    name, where, passed = verdict.figures.checkpoint, place_of(verdict), verdict.figures.passed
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
    rule, sign = verdict.rule, -1 if bound.figure == "behind_drop" else 1
    words = {"gap": GAP_NAMES[rule.measure], "score": rule.score_name, "baseline": OTHER if verdict.other else "ERM"}
    name = _FIGURES[bound.figure].format(**words, group=bound.group)
    by = f"by {column_of(bound.attribute)}, " if bound.attribute and not bound.group else ""
    return f"{by}{name} {sign * bound.value:z.1f}, one-sided 95% bound {sign * bound.upper:z.1f}"


def outlook(verdict: Verdict) -> str | None:
    """What it would take, if the bounds did not hold."""
    if verdict.figures.passed or verdict.void:
        return None
    if (factor := verdict.data_factor) is None:
        return "The test figure itself misses the limit, so no number of speakers follows from it."
    if factor > HOPELESS:
        return "The test figure is so close to the limit that no likely amount of data would settle it."
    text = f"If its figures stayed as measured, about {factor:.1f} times the test data would give it an even chance."
    sizes = [
        f"{verdict.speakers[n] + more} {n} speakers ({more} more than here)"
        for n, more in verdict.more_speakers.items()
    ]
    new = f" For four chances in five, collect a new test set of {' and '.join(sizes)}."
    return text + f"{new} `raysearch confirm --data NEW.csv` tests on it." * bool(sizes)


def _cost(verdict: Verdict) -> str | None:
    if not (versus := verdict.versus_other or verdict.versus_erm):
        return None if verdict.erm else "The run has no ERM trial, so the cost against it is unknown."
    gaps = {f" by {column_of(name)}": own.change for name, own in verdict.figures.each.items()} or {
        "": versus.get("gap")
    }
    changes = "".join(f" and the {GAP_NAMES[verdict.rule.measure]}{by} by {change(own)}" for by, own in gaps.items())
    score = change(versus["score"])
    return f"Against {OTHER if verdict.other else 'ERM'}, {verdict.rule.score_name} changes by {score}{changes}."


def details(verdict: Verdict) -> list[str]:
    bounds = "; ".join(_bound_text(bound, verdict) for bound in verdict.figures.bounds)
    return list(filter(None, [f"The bounds: {bounds}.", outlook(verdict), _cost(verdict), *verdict.caveats]))


def reason_of(verdict: Verdict) -> str:
    """A gap that closed only by levelling down is said first."""
    return " ".join([*levelling_down(verdict), headline(verdict), *details(verdict)])
