"""The commands that read a run or a table."""

import sys
from typing import Annotated

import typer

from raysearch import workflows
from raysearch.cli import printing, printing_choices
from raysearch.cli.console import say
from raysearch.cli.options import (
    Address,
    Checkpoint,
    Columns,
    Gap,
    Intervals,
    Json,
    MaxDrop,
    MaxGap,
    MaxGroupDrop,
    MaxRecallGap,
    Root,
    Run,
    TrustCode,
    WorstLanguage,
    call,
    pairs,
    show,
)


def status(
    run: Run,
    follow: Annotated[bool, typer.Option("--follow", help="Print each new checkpoint until the run ends.")] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Show how far a run has come."""
    call(workflows.status, printing_choices.print_status, locals(), "Stopped following. The run is not affected.")


def front(
    source: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN_OR_TABLE", help="A run, several on the same data, or a table with checkpoint, wf1 and avg_gap."
        ),
    ],
    min_wf1: Annotated[
        float | None,
        typer.Option("--min-score", "--min-wf1", help="Below this score a checkpoint counts as collapsed."),
    ] = None,
    gap: Gap = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """List the checkpoints that none beats on both the score and the gap."""
    call(workflows.front, printing_choices.print_front, locals())


def select(
    run: Run,
    max_gap: MaxGap = None,
    max_wf1_drop: MaxDrop = None,
    max_recall_gap: MaxRecallGap = None,
    max_group_drop: MaxGroupDrop = None,
    worst_language: WorstLanguage = False,
    gap: Gap = None,
    no_save: Annotated[bool, typer.Option("--no-save", help="Only show the choice, and write nothing.")] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Choose a checkpoint on dev: within the limits given, or by the spec's own rule."""
    call(workflows.select, printing_choices.print_selection, locals() | {"no_save": None, "save": not no_save})


def confirm(
    run: Run,
    max_gap: MaxGap = None,
    max_wf1_drop: MaxDrop = None,
    max_recall_gap: MaxRecallGap = None,
    max_group_drop: MaxGroupDrop = None,
    worst_language: WorstLanguage = False,
    gap: Gap = None,
    checkpoint: Checkpoint = None,
    seeds: Annotated[int, typer.Option(min=0, help="Train the choice and ERM again with this many other seeds.")] = 0,
    root: Root = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Test the limits on unseen data, as one claim. With none, test what select chose, by its rule."""
    call(workflows.confirm, printing_choices.print_confirmation, locals())


def compare(
    first: Annotated[str, typer.Argument(help="RUN:CHECKPOINT, RUN:erm, RUN:paper, or RUN for its choice.")],
    second: Annotated[str, typer.Argument(help="Likewise. Its run must have the same utterances in that split.")],
    split: Annotated[str, typer.Option(help="dev, or test where confirm has made the predictions.")] = "dev",
    gap: Gap = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Compare two checkpoints, of one run or two, in pairs."""
    call(workflows.compare, printing_choices.print_comparison, locals())


def report(run: Run, trust_code: TrustCode = False, as_json: Json = False) -> None:
    """Write RUN/report.html, one file that opens offline."""
    show({"report": workflows.report(run, trust_code=trust_code)}, as_json, lambda result: say(result["report"]))


def metrics(
    predictions: Annotated[str, typer.Argument(help="A table with label, prediction and gender.")],
    intervals: Intervals = False,
    group: Annotated[list[str] | None, typer.Option(help="The group's column; repeat it for an intersection.")] = None,
    stratum: Annotated[list[str] | None, typer.Option(help="The column within which groups are compared.")] = None,
    columns: Columns = None,
    label_map: Annotated[list[str] | None, typer.Option("--map", metavar="OLD=NEW", help="Rename a label.")] = None,
    as_json: Json = False,
) -> None:
    """Compute accuracy and gaps from a table of predictions."""
    given = locals() | {"columns": pairs(columns, "--column"), "label_map": pairs(label_map, "--map")}
    for note in call(workflows.metrics, printing.print_metrics, given)["notes"]:
        print(f"Note: {note}", file=sys.stderr)
