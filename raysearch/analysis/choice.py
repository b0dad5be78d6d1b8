"""The checkpoint that a run stands by: the one last selected or confirmed, else the one that its spec's rule picks."""

from dataclasses import asdict

from raysearch.analysis.evidence import Evidence
from raysearch.analysis.front import Front, Point
from raysearch.analysis.rule import Rule, select
from raysearch.data.folds import REFIT
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.records import Checkpoint, Choice


def _stored(run: RunFolder) -> Choice | None:
    """A choice with no rule may be from a release in which a `confirm` that failed also wrote one."""
    stored = run.selection()
    if stored and stored.rule is None and "for the claim that" in stored.reason:
        results = [use.result for use in run.test_uses() if use.command == "confirm" and use.result]
        return stored if results and results[-1]["confirmed"] else None
    return stored


def standing_choice(run: RunFolder, front: Front) -> Choice:
    """Its `checkpoint` is empty if there is none to choose."""
    if stored := _stored(run):
        return stored
    found = select(front, Evidence.of_dev(run, measure=front.measure), Rule(), run.info.spec.search.select)
    return Choice(checkpoint=found.chosen.name if found.chosen else "", reason=found.reason, rule=asdict(found.rule))


def chosen_checkpoint(run: RunFolder, front: Front) -> tuple[Point | None, str]:
    """With the reason in a sentence."""
    choice = standing_choice(run, front)
    return next((row for row in front.rows if row.name == choice.checkpoint), None), choice.reason


def compared_models(front: Front, chosen: Point | None) -> dict[str, str]:
    rows = {
        "ERM": front.reference("erm"),
        "The paper's settings": front.reference("paper", own_merit=True),
        "Chosen": chosen,
    }
    return {name: row.name for name, row in rows.items() if row}


def checkpoint_to_use(run: RunFolder, named: str | None) -> Checkpoint:
    if named is not None:
        return run.checkpoint(named)
    chosen, reason = chosen_checkpoint(run, Front.of_run(run))
    if chosen is None:
        raise UserError(f"{run.location}: {reason} Name one with --checkpoint.")
    return run.checkpoint(chosen.name)


def missing_refits(run: RunFolder) -> dict[int, int]:
    """With folds, what `confirm` would need and is not trained yet: by trial, the last evaluation that is wanted."""
    if not run.has_folds or run.info.kind != "search":
        return {}
    front, refit = Front.of_run(run), FoldRun(run, REFIT)
    rows = filter(None, (front.reference("erm"), chosen_checkpoint(run, front)[0]))
    wanted = sorted((row.trial, row.evaluation) for row in rows)
    return {trial: evaluation for trial, evaluation in wanted if len(refit.checkpoints_of(trial)) < evaluation}
