"""The checkpoint that a run stands by: the one last selected or confirmed, else the knee of its front."""

from raysearch.analysis.front import Front, Point
from raysearch.analysis.rule import Rule, select
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint


def chosen_checkpoint(run: RunFolder, front: Front) -> tuple[Point | None, str]:
    """With the reason in a sentence."""
    stored = run.selection()
    if stored is None:
        knee = select(front, Rule())
        return knee.chosen, knee.reason
    return next(row for row in front.rows if row.name == stored.checkpoint), stored.reason


def compared_models(front: Front, chosen: Point | None) -> dict[str, str]:
    rows = {"ERM": front.reference("erm"), "The paper's settings": front.reference("paper"), "Chosen": chosen}
    return {name: row.name for name, row in rows.items() if row}


def checkpoint_to_use(run: RunFolder, named: str | None) -> Checkpoint:
    if named is not None:
        return run.checkpoint(named)
    chosen, reason = chosen_checkpoint(run, Front.of_run(run))
    if chosen is None:
        raise UserError(f"{run.location}: {reason} Name one with --checkpoint.")
    return run.checkpoint(chosen.name)
