"""The commands that read a run or a table."""

import sys
from typing import Annotated

import typer

from raysearch import workflows
from raysearch.cli import printing, printing_choices
from raysearch.cli.console import display, say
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
    with display("Stopped following. The run is not affected.") as shown:
        result = workflows.status(
            run,
            follow=follow,
            trust_code=trust_code,
            say=shown.say,
            on_status=shown.status,
            on_checkpoint=shown.checkpoint,
        )
    show(result, as_json, printing_choices.print_status)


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
    show(
        workflows.front(source, min_wf1=min_wf1, gap=gap, trust_code=trust_code), as_json, printing_choices.print_front
    )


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
    result = workflows.select(
        run,
        max_gap=max_gap,
        max_wf1_drop=max_wf1_drop,
        max_recall_gap=max_recall_gap,
        max_group_drop=max_group_drop,
        worst_language=worst_language,
        gap=gap,
        save=not no_save,
        trust_code=trust_code,
    )
    show(result, as_json, printing_choices.print_selection)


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
    with display() as shown:
        result = workflows.confirm(
            run,
            max_gap=max_gap,
            max_wf1_drop=max_wf1_drop,
            max_recall_gap=max_recall_gap,
            max_group_drop=max_group_drop,
            worst_language=worst_language,
            gap=gap,
            checkpoint=checkpoint,
            seeds=seeds,
            root=root,
            address=address,
            say=shown.say,
            on_progress=shown.progress,
            on_status=shown.status,
        )
    show(result, as_json, printing_choices.print_confirmation)


def compare(
    first: Annotated[str, typer.Argument(help="RUN:CHECKPOINT, RUN:erm, RUN:paper, or RUN for its choice.")],
    second: Annotated[str, typer.Argument(help="Likewise. Its run must have the same utterances in that split.")],
    split: Annotated[str, typer.Option(help="dev, or test where confirm has made the predictions.")] = "dev",
    gap: Gap = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Compare two checkpoints, of one run or two, in pairs."""
    show(
        workflows.compare(first, second, split=split, gap=gap, trust_code=trust_code),
        as_json,
        printing_choices.print_comparison,
    )


def report(run: Run, trust_code: TrustCode = False, as_json: Json = False) -> None:
    """Write RUN/report.html, one file that opens offline."""
    show({"report": workflows.report(run, trust_code=trust_code)}, as_json, lambda result: say(result["report"]))


def metrics(
    predictions: Annotated[str, typer.Argument(help="A table with label, prediction and gender.")],
    intervals: Intervals = False,
    group: Annotated[list[str] | None, typer.Option(help="The group's column; repeat it for an intersection.")] = None,
    stratum: Annotated[list[str] | None, typer.Option(help="The column within which groups are compared.")] = None,
    column: Columns = None,
    label_map: Annotated[list[str] | None, typer.Option("--map", metavar="OLD=NEW", help="Rename a label.")] = None,
    as_json: Json = False,
) -> None:
    """Compute accuracy and gaps from a table of predictions."""
    result = workflows.metrics(
        predictions,
        group=group or ["gender"],
        stratum=stratum or ["language"],
        intervals=intervals,
        columns=pairs(column, "--column"),
        label_map=pairs(label_map, "--map"),
    )
    show(result, as_json, printing.print_metrics)
    for note in result["notes"]:
        print(f"Note: {note}", file=sys.stderr)
