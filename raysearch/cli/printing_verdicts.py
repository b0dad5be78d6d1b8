"""A verdict, as the terminal shows it: what was shown comes first, and the figures after it."""

from typing import Any

from raysearch.cli.console import say
from raysearch.cli.printing import print_table
from raysearch.cli.printing_choices import print_attributes, print_figures, print_groups
from raysearch.results.claims import sentences
from raysearch.results.claims.verdicts import Verdict
from raysearch.results.seeds import SeedSpread
from raysearch.results.split_metrics import OTHER
from raysearch.results.wording import SIDES, figure

_RUNGS = {True: "supported", False: "not supported", None: "not tested"}


def print_verdict(result: dict[str, Any]) -> None:
    verdict = Verdict.model_validate(result)
    if not verdict.tested:
        say(verdict.reason)
        return
    baseline = OTHER if verdict.other else "ERM"
    for alert in sentences.cautions(verdict):
        say(f"Caution: {alert}")
    say(sentences.headline(verdict))
    if verdict.ladder:
        rungs = [(number, rung.claim, _RUNGS[rung.passed]) for number, rung in enumerate(verdict.ladder, 1)]
        print_table("The ladder", ("", "", ""), rungs)
    rows = _models(result, has_ladder=bool(verdict.ladder))
    print_figures(sentences.place_of(verdict).capitalize(), rows, verdict.rule.worst_language)
    print_groups([(row["checkpoint"], row) for _, row in rows], baseline)
    print_attributes(verdict.figures.as_json(), baseline)
    if verdict.seeds:
        _print_seeds(verdict.seeds, verdict.rule.score_name, verdict.rule.gap_name)
    say("")
    for text in (*sentences.details(verdict), verdict.warning, SIDES):
        if text:
            say(text)


def _models(result: dict[str, Any], has_ladder: bool) -> list[tuple[str, dict[str, Any]]]:
    """Return the title and figures of each tested checkpoint, and then of each reference that is not among them."""
    if has_ladder:
        rows = [("Choice", result["tested"][0])]
    else:
        rows = [("holds" if row["passed"] else "fails", row) for row in result["tested"]]
    for title, role in (("Other", "other"), ("ERM", "erm"), ("Head", "head")):
        reference = result[role]
        listed = {row["checkpoint"] for _, row in rows}
        if reference and reference["checkpoint"] not in listed:
            rows.append((title, reference))
    return rows


def _print_seeds(seeds: SeedSpread, score: str, gap: str) -> None:
    cells: list[tuple[Any, ...]] = []
    for run in seeds.runs:
        values = (run.chosen.score, run.chosen.gap, run.erm.score, run.erm.gap)
        cells.append((run.seed, *map(figure, values), "yes" if run.met_rule_on_dev else "no"))
    spreads = (seeds.chosen["score"], seeds.chosen["gap"], seeds.erm["score"], seeds.erm["gap"])
    cells.append(("mean", *(figure(spread.mean) for spread in spreads), ""))
    cells.append(("sd", *(figure(spread.sd) for spread in spreads), ""))
    header = ("Seed", score, gap, f"ERM's {score}", f"ERM's {gap}", "Met the rule on dev")
    print_table("The same settings with other seeds, on the test split", header, cells)
