"""A run's study: the effect of each searched setting, for probes and for fine-tuned trials apart."""

from dataclasses import dataclass, field
from typing import Any

from raysearch import user_code
from raysearch.config.sweeps import sweeps_of
from raysearch.results.by_model import JudgedFront, fronts_by_model
from raysearch.results.front import ModelKind, Point
from raysearch.results.no_cost import merit
from raysearch.results.study.effects import Effect
from raysearch.results.study.outcomes import Outcome, probe_outcomes, trial_outcomes
from raysearch.results.study.sampled import sampled_effects
from raysearch.results.study.sentences import findings
from raysearch.results.study.swept import swept_effect
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder


@dataclass(frozen=True)
class Study:
    effects: list[Effect]  # the probes' and then the fine-tuned trials', each with the strongest first
    findings: list[str]  # a few sentences on them
    best: dict[ModelKind, Point] = field(default_factory=dict)  # each front's member with the highest `merit`

    def as_json(self) -> dict[str, Any]:
        return {"effects": [effect.as_json() for effect in self.effects], "findings": self.findings}


def study_of(run: RunFolder, view: View) -> Study:
    """Measure what each searched setting did. A setting that changed no answer could not act, and is left out."""
    if run.info.kind != "search":
        return Study([], [])
    if not all(map(user_code.is_usable, set(run.info.spec.code) - {run.info.spec.search.gap})):
        return Study([], ["The settings are those of code that this run names. To study them, add --trust-code."])
    effects = []
    sentences = []
    best = {}
    for model, judged in fronts_by_model(run, view).items():
        space = run.probe_plan.spec.space if model == "probe" else run.info.spec.space
        if not space:
            continue
        measured = _effects_of(run, model, judged)
        acting = strongest_first([effect for effect in measured if effect.size > 0])
        effects += acting
        idle = [effect.setting for effect in measured if effect.size == 0]
        sentences += findings(acting, idle, judged.front, model)
        if judged.front.members:
            best[model] = max(judged.front.members, key=merit)
    return Study(effects, sentences, best)


def strongest_first(effects: list[Effect]) -> list[Effect]:
    """Sort swept effects by their size. Sampled ones go by their importance, with those beyond noise first."""
    if any(effect.method == "sampled" for effect in effects):
        return sorted(effects, key=lambda effect: (effect.beyond_noise, effect.importance or 0), reverse=True)
    return sorted(effects, key=lambda effect: effect.size, reverse=True)


def _with_a_gap(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    """Leave out the settings whose gap is undefined, as a user's own measure may be."""
    return {name: outcome for name, outcome in outcomes.items() if all(row.gap is not None for row in outcome.rows)}


def _effects_of(run: RunFolder, model: ModelKind, judged: JudgedFront) -> list[Effect]:
    if model == "probe":
        outcomes = _with_a_gap(probe_outcomes(run, judged.front))
        identity = run.probe_plan.identity
        sweeps = run.probe_plan.sweeps
    else:
        outcomes = _with_a_gap(trial_outcomes(run, judged.front))
        if not run.plan.is_grid:
            return sampled_effects(run.info.spec, list(outcomes.values()), judged.split)
        identity = run.plan.identity
        sweeps = sweeps_of(run.info.spec, identity)
    effects = (swept_effect(sweep, outcomes, identity, judged.split, model) for sweep in sweeps)
    return [effect for effect in effects if effect]
