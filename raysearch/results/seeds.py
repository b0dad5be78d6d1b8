"""How a choice and ERM vary on the test split when they are trained again with other seeds."""

import statistics
from dataclasses import replace

from raysearch.errors import UserError
from raysearch.results.front import Point, best_score
from raysearch.results.rule import Rule, choose
from raysearch.results.split_metrics import SplitMetrics, judged_front
from raysearch.runs.folder import RunFolder
from raysearch.schema import Record


class Figures(Record):
    """One checkpoint's figures on one split."""

    checkpoint: str
    wf1: float
    score: float
    avg_gap: float | None
    gap: float | None


class SeedRun(Record):
    seed: int
    met_rule_on_dev: bool
    chosen: Figures
    erm: Figures


class Spread(Record):
    mean: float
    sd: float | None
    min: float
    max: float


class SeedSpread(Record):
    run: str
    runs: list[SeedRun]
    chosen: dict[str, Spread]  # by figure
    erm: dict[str, Spread]


def _spreads(outcomes: list[Figures]) -> dict[str, Spread]:
    spreads = {}
    for name in ("wf1", "score", "avg_gap", "gap"):
        values = [getattr(outcome, name) for outcome in outcomes]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        spreads[name] = Spread(mean=statistics.mean(values), sd=deviation, min=min(values), max=max(values))
    return spreads


def seed_spread(again: RunFolder, test: SplitMetrics, rule: Rule, min_wf1: float) -> SeedSpread:
    """Apply `rule` to each seed's checkpoints, and return the spread of their test figures.

    `again` is the repeated run. For each seed it has a trial of ERM, and then one of the chosen setting.
    """
    front, _ = judged_front(again, replace(rule.view, each=()), min_wf1, with_groups=rule.max_group_drop is not None)
    trials = again.trials()

    def outcome(row: Point) -> Figures:
        return Figures(checkpoint=row.name, **test.figures(row.name).model_dump())

    runs = []
    for erm_trial, trial in zip(trials[::2], trials[1::2], strict=True):
        erm = best_score(front.by_trial().get(erm_trial.number, []))
        rows = front.by_trial().get(trial.number)
        if erm is None or not rows:
            raise UserError(f"A repeated trial failed. `raysearch status {again.location}` has the cause.")
        uncollapsed = [row for row in rows if not front.is_collapsed(row)]
        chosen, _ = choose(uncollapsed, erm, rule)
        # A seed that meets the rule in no epoch still counts, by its closest one.
        picked = chosen or min(uncollapsed or rows, key=lambda row: (rule.excess(row, erm), -row.score))
        seed = trial.settings["train.seed"]
        runs.append(SeedRun(seed=seed, met_rule_on_dev=bool(chosen), chosen=outcome(picked), erm=outcome(erm)))
    return SeedSpread(
        run=again.location,
        runs=runs,
        chosen=_spreads([run.chosen for run in runs]),
        erm=_spreads([run.erm for run in runs]),
    )
