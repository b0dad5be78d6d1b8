"""A search's first stage: hundreds of probes, cross-validated in batches, with Optuna choosing their settings."""

import contextlib
from collections.abc import Callable

from raysearch.config.probe_plan import tuning_of
from raysearch.config.space import Settings
from raysearch.probes.runner import ProbeInputs, ProbeRunner
from raysearch.progress import OnProgress
from raysearch.results.choice import default_probe
from raysearch.results.front import Front, Point
from raysearch.results.no_cost import merit
from raysearch.runs.folder import RunFolder
from raysearch.runs.probes import SecondStage
from raysearch.search.policy.modality_choice import choose_modality

BATCH = 36  # settings that are drawn from one state of the study
SECOND_STAGE_SETTINGS = 4
_ROLES_THAT_HAVE_A_TRIAL = ("plain_head", "paper")  # the roles of ERM and of the paper's settings


def search_probes(
    run: RunFolder, inputs: ProbeInputs, on_progress: OnProgress, on_first_answer: Callable[[], None]
) -> None:
    """Fit the probes that the run lacks. Each batch is stored whole, so a search that was killed goes on from there."""
    budget = run.probe_plan.budget

    def count_probes(*_: object) -> None:
        """Show one count for the whole stage. The counts within it begin anew with every batch."""
        on_progress("Fitting probes", run.probes.count, budget)

    with contextlib.closing(ProbeRunner(run, inputs, run.probe_plan.is_searched, count_probes)) as runner:
        if run.info.spec.offers_words and run.modalities is None:
            run.probes.write_modalities(choose_modality(run, runner))
        plan = run.probe_plan
        if not run.probes.records():
            runner.fit(plan.listed[: plan.first_answer])
            runner.keep_weights(_references(run))
            on_first_answer()
        _fit_listed(run, runner)
        _fit_sweeps(run, runner)
        _fit_sampled(run, runner)
        default = _default_probe_if_any(run)
        runner.keep_weights([*_references(run), *Front.of_probes(run).members, *default])
        if default and plan.spec.train.copies:
            runner.keep_first_fold_weights(default[0])
    on_progress("Fitting probes", budget, budget)
    if run.probes.second_stage() is None:
        run.probes.write_second_stage(_second_stage(run))
    run.write_index()


def _fit_listed(run: RunFolder, runner: ProbeRunner) -> None:
    listed = run.probe_plan.listed
    while unfitted := listed[len(run.probes.records()) :]:
        runner.fit(unfitted[: 2 * BATCH])


def _fit_sweeps(run: RunFolder, runner: ProbeRunner) -> None:
    """Fit the sweeps' probes that the run lacks, if the budget holds all of them."""
    plan = run.probe_plan
    records = run.probes.records()
    fitted = {plan.identity(record.trial.settings) for record in records}
    swept = {plan.identity(point.settings): point.settings for sweep in plan.sweeps for point in sweep.points}
    unfitted = [settings for identity, settings in swept.items() if identity not in fitted]
    if 0 < len(unfitted) <= plan.budget - len(records):
        runner.fit(unfitted)


def _fit_sampled(run: RunFolder, runner: ProbeRunner) -> None:
    plan = run.probe_plan
    while (left := plan.budget - len(run.probes.records())) > 0:
        from raysearch.search.policy.sampler import sample_probes  # the first answer does not wait for Optuna's import

        settings = sample_probes(run, min(left, BATCH))
        if not settings:  # the space is used up
            return
        runner.fit(settings)


def _references(run: RunFolder) -> list[Point]:
    front = Front.of_probes(run)
    references = [front.reference("plain_head"), front.reference("head")]
    return [row for row in references if row]


def _default_probe_if_any(run: RunFolder) -> list[Point]:
    probe = default_probe(run)
    return [probe] if probe else []


def _for_reading_words(run: RunFolder) -> Settings:
    """Return the settings with which trials read words as the probes do, with as many layers of the language model."""
    modalities = run.modalities
    if modalities is None or modalities.chosen == "speech":
        return {}
    layers = run.info.spec.model.lm_layers
    if layers is not None:  # None keeps all of the layers
        layers = max(layers, modalities.lm_layers)
    return modalities.settings | {"model.lm_layers": layers}


def _second_stage(run: RunFolder) -> SecondStage:
    """Return what the fine-tuned trials take over from the probes.

    That is the modality and the tuning of the corrected probe, and the objectives of the default probe and of the best
    probes on the front. ERM and the paper's settings are left out, since each has a trial already. If the front has no
    others, the best of the probes that Optuna drew is taken.
    """
    front = Front.of_probes(run)
    head = front.reference("head")
    tuning = tuning_of(head.settings) if head else {}
    tuning |= _for_reading_words(run)
    if not run.probe_plan.is_searched:
        return SecondStage(tuning=tuning)
    best = [*_default_probe_if_any(run), *sorted(front.members, key=merit, reverse=True)]
    best = [row for row in best if row.role not in _ROLES_THAT_HAVE_A_TRIAL]
    if not best:
        drawn = [row for row in front.eligible if row.role is None]
        best = sorted(drawn, key=merit, reverse=True)[:1]
    # A key that is not searched stays as the spec, or `--set`, has it.
    searched = [key for key in run.probe_plan.spec.space if key.startswith("objective.")]
    objectives: list[Settings] = []
    for row in best:
        objective = {key: value for key, value in row.settings.items() if key in searched}
        if objective not in objectives:
            objectives.append(objective)
    is_exhausted = len(run.probes.records()) < run.probe_plan.budget
    return SecondStage(tuning=tuning, settings=objectives[:SECOND_STAGE_SETTINGS], is_exhausted=is_exhausted)
