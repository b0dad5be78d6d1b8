"""The commands that read a run or a table."""

import sys
from typing import Annotated

import typer

from raysearch import workflows
from raysearch.cli import printing, printing_choices, printing_verdicts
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
)

ClassMix = Annotated[
    str | None,
    typer.Option(metavar="MIX", help="equal weighs every group to the same class shares, and observed does not."),
]
Each = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Judge this attribute by itself; repeat it for more. age:30,50 cuts bands."),
]
LabelMap = Annotated[list[str] | None, typer.Option("--map", metavar="OLD=NEW", help="Rename a label.")]
NOT_CONFIRMED = 3  # the exit code of `confirm --check`, which no error shares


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
    class_mix: ClassMix = None,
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
    class_mix: ClassMix = None,
    each: Each = None,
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
    class_mix: ClassMix = None,
    each: Each = None,
    checkpoint: Checkpoint = None,
    data: Annotated[
        str | None, typer.Option(metavar="MANIFEST", help="New speakers, in place of the test split.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Another model's audio and prediction, in place of ERM's.")
    ] = None,
    label_map: LabelMap = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 3 unless the claim is confirmed.")] = False,
    seeds: Annotated[int, typer.Option(min=0, help="Train the choice and ERM again with this many other seeds.")] = 0,
    root: Root = None,
    address: Address = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Test the limits on unseen data, as one claim. With none, climb the ladder of claims for the run's choice."""
    given = locals() | {"check": None, "label_map": pairs(label_map, "--map")}
    verdict = call(workflows.confirm, printing_verdicts.print_verdict, given)
    if check and not verdict["confirmed"]:
        raise typer.Exit(NOT_CONFIRMED)


def compare(
    first: Annotated[str, typer.Argument(help="RUN:CHECKPOINT, RUN:erm, RUN:paper, or RUN for its choice.")],
    second: Annotated[
        str, typer.Argument(help="Likewise, on the same utterances; or a table with audio and prediction.")
    ],
    split: Annotated[str, typer.Option(help="dev, or test, which counts as a use of it.")] = "dev",
    gap: Gap = None,
    class_mix: ClassMix = None,
    label_map: LabelMap = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Compare two models, in pairs."""
    call(workflows.compare, printing_choices.print_comparison, locals() | {"label_map": pairs(label_map, "--map")})


def report(run: Run, each: Each = None, trust_code: TrustCode = False, as_json: Json = False) -> None:
    """Write RUN/report.html, one file that opens offline."""
    call(lambda **given: {"report": workflows.report(**given)}, lambda result: say(result["report"]), locals())


def metrics(
    predictions: Annotated[str, typer.Argument(help="A table with label, prediction and gender.")],
    intervals: Intervals = False,
    group: Annotated[list[str] | None, typer.Option(help="The group's column; repeat it for an intersection.")] = None,
    stratum: Annotated[list[str] | None, typer.Option(help="The column within which groups are compared.")] = None,
    each: Each = None,
    gap: Annotated[str, typer.Option(metavar="MEASURE", help="The gap whose noise floor is given.")] = "avg_gap",
    class_mix: ClassMix = None,
    columns: Columns = None,
    label_map: LabelMap = None,
    group_map: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a group.")] = None,
    as_json: Json = False,
) -> None:
    """Compute accuracy and gaps from a table of predictions."""
    given = locals() | {"columns": pairs(columns, "--column"), "label_map": pairs(label_map, "--map")}
    given["group_map"] = pairs(group_map, "--group-map")
    result = call(workflows.metrics, printing.print_metrics, given)
    for note in result["notes"]:
        print(f"Note: {note}", file=sys.stderr)
