"""Tables of a run's settings, for a paper. Probes and fine-tuned models have rows of their own, each with its ERM."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from raysearch.config.settings import counterpart, without_seed
from raysearch.errors import UserError
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import RATES, defined_mean, group_rates, number
from raysearch.report.table_formats import Table
from raysearch.results.by_model import JudgedFront, fronts_by_model
from raysearch.results.front import Front, Point, after_objective_acts
from raysearch.results.results import Results
from raysearch.results.rule import Rule
from raysearch.results.selection import select
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.study.effects import Figure
from raysearch.results.study.outcomes import finished_trials, is_within_seeds, trial_outcomes
from raysearch.results.view import View
from raysearch.results.wording import GAP_NAMES, KIND_NAMES, figure, figure_names, interval, settings_text
from raysearch.runs.folder import RunFolder

Columns = dict[str, Any]  # one row of a table, by the columns' titles
_RATE_NAMES = {"tpr": "TPR", "fpr": "FPR", "wf1": "W-F1", "acc": "Accuracy"}


def _details(metrics: SplitMetrics, checkpoint: str, language: str | None = None) -> Columns:
    """Return further columns for a checkpoint's row, in one language or over all.

    They hold the counts, the 95% intervals, each group's figures and, if there are two groups, the signed gaps.
    """
    estimate = metrics.estimate(checkpoint)
    cells = estimate.outcomes.cells
    languages = slice(None)
    if language is not None:
        index = cells.languages.index(language)
        languages = slice(index, index + 1)
    in_languages = np.isin(cells.language, np.arange(len(cells.languages))[languages])
    rates = group_rates(estimate.outcomes.counts())[languages]  # [languages, groups, rates]

    def counts(prefix: str, members: np.ndarray) -> dict[str, Any]:
        speakers = {metrics.utterances[member].speaker for member in np.flatnonzero(members)} - {""}
        return {f"{prefix}Utterances": int(members.sum()), f"{prefix}Speakers": len(speakers) or None}

    columns = counts("", in_languages)
    titles = {
        metrics.score: SCORES[metrics.score],
        "wf1": "W-F1",
        "acc": "Accuracy",
        metrics.measure: GAP_NAMES[metrics.measure],
        "avg_gap": "AVG gap",
    }
    for key, title in titles.items():
        columns[f"{title}, 95%"] = estimate.interval(key, languages)
    for group_index, group in enumerate(cells.groups):
        mean_rates = dict(zip(RATES, map(number, defined_mean(rates[:, group_index], axis=0)), strict=True))
        columns |= counts(f"{group}: ", in_languages & (cells.group == group_index))
        columns |= {f"{group}: {_RATE_NAMES[key]}": mean_rates[key] for key in ("wf1", "acc")}
    if len(cells.groups) == 2:
        signed_gaps = defined_mean(rates[:, 0] - rates[:, 1], axis=0)
        for key, gap in zip(RATES, signed_gaps, strict=True):
            columns[f"{_RATE_NAMES[key]}, {' minus '.join(cells.groups)}"] = number(gap)
    return columns


def _over_seeds(by_seed: Sequence[Columns], with_spread: Sequence[str]) -> Columns:
    """Return the mean of each column over the seeds, and the standard deviation of those `with_spread`."""
    columns: Columns = {}
    for title, first in by_seed[0].items():
        values = [of_seed[title] for of_seed in by_seed]
        if None in values or isinstance(first, int):  # a count is the same for every seed
            columns[title] = first
        elif isinstance(first, list):
            columns[title] = interval(np.mean(values, axis=0).tolist())
        else:
            columns[title] = float(np.mean(values))
    columns["Seeds"] = len(by_seed)
    for title in with_spread:
        values = [of_seed[title] for of_seed in by_seed]
        columns[f"{title}, SD"] = float(np.std(values, ddof=1)) if len(values) > 1 and None not in values else None
    return columns


def _with_spread(row: Columns, title: str) -> str:
    spread = row.get(f"{title}, SD")
    return figure(row[title]) + ("" if spread is None else f" ± {spread:.1f}")


def _table(rows: Sequence[Columns], printed: Sequence[Columns], block_columns: int) -> Table:
    if not rows:
        return Table(["Checkpoint"], [])
    fullest = max(rows, key=len)  # a row without a result lacks most columns
    header = list(fullest)
    for_a_page = Table(list(printed[0]), [list(row.values()) for row in printed], block_columns=block_columns)
    return Table(header, [[row.get(title) for title in header] for row in rows], printed=for_a_page)


def paper_table(results: Results, split: str = "dev") -> Table:
    """Return the scores and the gaps at the observed class mix, by language and as means, in the paper's layout.

    A setting that was trained with several seeds is given by their mean. On the test split, only checkpoints that have
    been scored there count. With none, `UserError` is raised.
    """
    run = results.run
    view = View(class_mix="observed")
    metrics = SplitMetrics.of_stored_test(run, view=view) if split == "test" else SplitMetrics.of_dev(run, view=view)
    models = []
    for judged in fronts_by_model(run).values():
        for title, point in _compared(judged, results).items():
            seeds = _with_other_seeds(point, run, judged.front)
            scored = [seed for seed in seeds if split == "dev" or run.test.predictions(seed.name) is not None]
            if scored:
                models.append((title, scored))
    if not models:
        raise UserError(
            "No checkpoint has predictions on this split yet. `raysearch confirm` makes those of the test split."
        )

    languages: list[str | None] = [*sorted(metrics.languages)]
    if len(languages) > 1:
        languages.append(None)  # for the mean over languages
    names = figure_names(metrics.score)
    rows = []
    for language, (title, seeds) in itertools.product(languages, models):
        by_seed = []
        for seed in seeds:
            overall = metrics.figures(seed.name)
            shown = overall.languages[language] if language else overall
            figures = {name: getattr(shown, key) for key, name in names.items()}
            by_seed.append(figures | _details(metrics, seed.name, language))
        row = {"Language": language or "Mean", "Model": title, "Checkpoint": seeds[0].name}
        row |= _over_seeds(by_seed, with_spread=(names[metrics.score], names["avg_gap"]))
        rows.append(row | {"Kind": KIND_NAMES[seeds[0].model_kind]})

    printed = []
    for row in rows:
        short_title = row["Model"].removeprefix("The ").replace(" probe", "").replace(" of its kind", "")
        labels = {"Language": row["Language"], "Kind": row["Kind"], "Model": short_title[0].upper() + short_title[1:]}
        printed.append(labels | {name.replace("Accuracy", "ACC"): _with_spread(row, name) for name in names.values()})
    return _table(rows, printed, block_columns=2)


def _compared(judged: JudgedFront, results: Results) -> dict[str, Point]:
    """Return the references of one kind of model, and its best, by their titles. No checkpoint is there twice."""
    front = judged.front
    candidates = {
        "ERM": front.reference("erm"),
        "The paper's settings": front.reference("paper", only_after_objective_acts=True),
        "The corrected probe": front.reference("head"),
    }
    rows = {title: row for title, row in candidates.items() if row}
    chosen = next((row for row in front.rows if row.name == results.choice.checkpoint), None)
    best = chosen or select(front, judged.split, Rule(), results.spec.search.select).chosen
    if best is None:
        return rows
    for title, row in rows.items():
        if row.name == best.name:
            return {f"{name} (chosen)" if chosen and name == title else name: row for name, row in rows.items()}
    return rows | {"Chosen" if chosen else "The best of its kind": best}


def _with_other_seeds(row: Point, run: RunFolder, front: Front) -> list[Point]:
    """Return a checkpoint, and then the results of its setting under the other seeds."""
    if row.is_probe:
        return [row]
    outcome = trial_outcomes(run, front).get(run.plan.identity(without_seed(row.settings)))
    return [row, *(other for other in (outcome.rows if outcome else ()) if other.trial != row.trial)]


def ablation_table(results: Results) -> Table:
    """Return a row for each fine-tuned setting, and then for the plain and the corrected probe, all on dev.

    A trial counts by its best dev score among the checkpoints that its own objective has shaped. One that did not run
    to its end has no figures.
    """
    run = results.run
    front = results.trials.front
    dev = results.trials.dev
    score = SCORES[front.scored_by]
    gap = GAP_NAMES[front.measure]
    names: dict[Figure, str] = {"score": score, "gap": gap}

    def row_of(seeds: Sequence[Point], note: str) -> Columns:
        by_seed = []
        for seed in seeds:
            figures = {name: getattr(seed, key) for key, name in figure_names(front.scored_by).items() if key in SCORES}
            figures |= {gap: seed.gap, "Worst language": seed.worst_language_gap}
            by_seed.append(figures | _details(dev, seed.name))
        return _labels(seeds[0]) | _over_seeds(by_seed, with_spread=(score, gap)) | {"Note": note}

    outcomes = trial_outcomes(run, front)
    rows = []
    for outcome in outcomes.values():
        notes = _notes(outcome.rows, front)
        erm = outcomes.get(run.plan.identity(counterpart(run.info.spec, outcome.settings)))
        if erm and erm is not outcome and min(len(erm.rows), len(outcome.rows)) > 1:
            within = [name for key, name in names.items() if is_within_seeds(outcome.rows, erm.rows, key)]
            if within:
                notes.append(f"within the seeds' spread of ERM in {' and '.join(within)}")
        rows.append(row_of(outcome.rows, "; ".join(notes)))
    ends = run.trial_ends()
    finished = finished_trials(run, front)
    for trial, checkpoints in front.by_trial().items():
        if trial not in finished:
            how = "stopped" if trial in ends else "unfinished"
            note = f"no result: {how} after epoch {checkpoints[-1].epoch:.3g}"
            rows.append(_labels(checkpoints[-1]) | {"Note": note})
    for probe in filter(None, map(front.reference, ("plain_head", "head"))):
        rows.append(row_of([probe], "; ".join(_notes([probe], front))))

    printed = []
    for row in rows:
        figures = {name: _with_spread(row, name) if name in row else "–" for name in (score, gap)}
        printed.append({"Kind": row["Kind"], "Settings": row["Settings"]} | figures | {"Note": row["Note"]})
    return _table(rows, printed, block_columns=1)


def _labels(row: Point) -> Columns:
    unseeded = row.model_copy(update={"settings": without_seed(row.settings)})
    return {"Settings": settings_text(unseeded), "Checkpoint": row.name, "Kind": KIND_NAMES[row.model_kind]}


def _notes(seeds: Sequence[Point], front: Front) -> list[str]:
    notes = []
    collapsed = sum(map(front.is_collapsed, seeds))
    if collapsed:
        notes.append("collapsed" if collapsed == len(seeds) else f"collapsed with {collapsed} of {len(seeds)} seeds")
    if seeds[0].role not in ("erm", "plain_head") and not after_objective_acts(list(seeds)):
        notes.append("no fairness term acted")
    return notes
