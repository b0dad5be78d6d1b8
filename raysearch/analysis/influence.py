"""Which of the searched settings mattered, and which never acted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from raysearch.analysis.front import Front
from raysearch.config.space import is_used
from raysearch.config.spec import Spec

MIN_TRIALS = 5
_SHUFFLES = 499


@dataclass(frozen=True)
class Effect:
    share: float  # of the variation in the figure's rank that goes with the setting
    p_value: float
    direction: str


def _effect(values: list[Any], figures: np.ndarray) -> Effect | None:
    """A rank correlation for a number, and a comparison of mean ranks for a choice."""
    if len(values) < MIN_TRIALS or len(set(values)) < 2 or np.ptp(figures) == 0:
        return None
    ranks = rankdata(figures) - (len(figures) + 1) / 2
    if all(type(value) in (int, float) for value in values):
        design = (rankdata(values) - (len(values) + 1) / 2)[:, None]
        direction = "rises with it" if design[:, 0] @ ranks > 0 else "falls with it"
    else:
        choices = list(dict.fromkeys(values))
        design = np.array([[value == choice for choice in choices] for value in values], dtype=float)
        direction = f"highest with {choices[int((ranks @ design / design.sum(axis=0)).argmax())]}"
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)
    shares = np.square(np.vstack([ranks, shuffled]) @ (design / np.linalg.norm(design, axis=0))).sum(axis=1) / (
        ranks @ ranks
    )
    return Effect(float(shares[0]), float(np.mean(shares >= shares[0] - 1e-12)), direction)


def setting_effects(front: Front, spec: Spec) -> list[dict[str, Any]]:
    """Per searched key, over the trials that used it, each at the checkpoint that the sampler was told."""
    base, effects = spec.values(), []
    trials = [(base | row["settings"], row) for row in front.trial_points().values()]
    for key in spec.space:
        used = [(values[key], row) for values, row in trials if is_used(key, values)]
        found = {
            name: _effect([v for v, _ in used], np.array([row[name] for _, row in used])) for name in ("wf1", "gap")
        }
        effects.append({"key": key, "trials": len(used), **found})
    return sorted(effects, key=lambda entry: -max((entry[n].share for n in ("wf1", "gap") if entry[n]), default=-1))


def idle_settings(front: Front, spec: Spec) -> list[str]:
    """Sentences on epsilon and lambda_max, which act only when the run reaches them."""
    base = spec.values()
    trials = [(base | rows[0]["settings"], rows) for rows in front.by_trial().values() if rows[0]["mode"] == "adaptive"]
    if not trials:
        return []

    def met_epsilon(values: dict[str, Any], row: dict[str, Any]) -> bool:
        gap, scale = (row["loss_gap"], 1) if values["objective.dev_gap"] == "loss" else (row["avg_gap"], 100)
        return gap is not None and gap / scale <= values["objective.epsilon"]

    met = sum(any(met_epsilon(values, row) for row in rows) for values, rows in trials)
    capped = sum(any(row["lambda"] >= values["objective.lambda_max"] for row in rows) for values, rows in trials)
    never = sum(all(row["lambda"] == 0 for row in rows) for _, rows in trials)
    of = f"of the {len(trials)} adaptive trials"
    notes = [
        f"The dev gap came down to epsilon in {met} {of}."
        if met
        else f"Epsilon was never met in any {of}, so it only slowed lambda's rise.",
        f"Lambda reached lambda_max in {capped} {of}." if capped else f"lambda_max never acted: none {of} reached it.",
    ]
    return notes + ([f"In {never} {of} lambda stayed at 0, so the penalty never acted."] if never else [])
