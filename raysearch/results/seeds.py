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
    """A checkpoint's on one split."""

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
    figures = {name: [getattr(outcome, name) for outcome in outcomes] for name in ("wf1", "score", "avg_gap", "gap")}
    return {
        name: Spread(mean=statistics.mean(v), sd=statistics.stdev(v) if v[1:] else None, min=min(v), max=max(v))
        for name, v in figures.items()
    }


def seed_spread(again: RunFolder, test: SplitMetrics, rule: Rule, min_wf1: float) -> SeedSpread:
    """`again` has, for each seed, a trial of ERM and then one of the chosen setting."""
    front = judged_front(again, replace(rule.view, each=()), min_wf1, with_groups=rule.max_group_drop is not None)[0]
    trials, runs = again.trials(), []

    def outcome(row: Point) -> Figures:
        return Figures(checkpoint=row.name, **test.figures(row.name).model_dump())

    for reference, trial in zip(trials[::2], trials[1::2], strict=True):
        erm, own = best_score(front.by_trial().get(reference.number, [])), front.by_trial().get(trial.number)
        if erm is None or not own:
            raise UserError(f"A repeated trial failed. `raysearch status {again.location}` has the cause.")
        sound = [row for row in own if not front.is_collapsed(row)]
        chosen = choose(sound, erm, rule)[0]
        # A seed that meets the rule in no epoch still counts, by its closest one.
        picked = chosen or min(sound or own, key=lambda row: (rule.excess(row, erm), -row.score))
        seed = trial.settings["train.seed"]
        runs.append(SeedRun(seed=seed, met_rule_on_dev=bool(chosen), chosen=outcome(picked), erm=outcome(erm)))
    own_spread, erm_spread = _spreads([run.chosen for run in runs]), _spreads([run.erm for run in runs])
    return SeedSpread(run=again.location, runs=runs, chosen=own_spread, erm=erm_spread)
