"""The commands that use a checkpoint."""

from typing import Annotated, Any

import typer

from raysearch import workflows
from raysearch.cli import printing, printing_models
from raysearch.cli.analysis_commands import ClassMix
from raysearch.cli.console import say
from raysearch.cli.options import Checkpoint, Gap, Intervals, Json, ModelAddress, Root, Run, Set, Split, TrustCode, call

Model = Annotated[str, typer.Argument(help="An exported folder, a run folder, or a spec for its bare backbone.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an --out that is not as raysearch wrote it.")]
Labels = Annotated[
    list[str] | None, typer.Option("--label", help="Choose only among these labels of the model; repeat it for each.")
]


def export(
    run: Run,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
    checkpoint: Checkpoint = None,
    merge: Annotated[bool, typer.Option("--merge", help="Write a whole model, which needs no PEFT.")] = False,
    root: Root = None,
    trust_code: TrustCode = False,
    address: ModelAddress = None,
    as_json: Json = False,
) -> None:
    """Write the chosen checkpoint as a PEFT folder or a whole model, with a model card."""
    call(workflows.export, _print_export, locals())


def _print_export(result: dict[str, Any]) -> None:
    say(f"Exported {result['checkpoint']} to {result['folder']}")
    for claim in result["confirmed"]:
        say(f"Confirmed on unseen data: {claim}.")
    for claim in result["shown"]:
        say(f"Shown on unseen data: {claim}.")
    for claim in result["not_confirmed"]:
        say(f"Warning: for this checkpoint, unseen data could not confirm that {claim}.")
    if not result["confirmed"] and not result["shown"]:
        say("No claim about it is confirmed, and its model card says so.")


def predict(
    model: Model,
    audio: Annotated[list[str], typer.Argument(help="Audio files, or folders of them.")],
    transcript: Annotated[list[str] | None, typer.Option(help="For a multimodal model: one per file.")] = None,
    each_channel: Annotated[
        bool, typer.Option("--each-channel", help="Label each channel by itself, as the sides of a call need.")
    ] = False,
    labels: Labels = None,
    out: Annotated[str | None, typer.Option(metavar="TABLE", help="Write the labels here.")] = None,
    overwrite: Overwrite = False,
    checkpoint: Checkpoint = None,
    overrides: Set = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Label audio files."""
    call(workflows.predict, _print_predictions, locals() | {"transcript": None, "transcripts": transcript})


def _print_predictions(results: list[dict[str, Any]]) -> None:
    for row in results:
        name = row["audio"] if row["channel"] is None else f"{row['audio']}, channel {row['channel']}"
        say(f"{name}: {'; '.join(filter(None, (_answer(row), row['problem'])))}")
        if row["transcript"] is not None:
            say(f"  It read Whisper's transcript: {row['transcript']}")
        if len(row["segments"]) > 1:
            for segment in row["segments"]:
                say(f"  {segment['start']:.1f} to {segment['end']:.1f} s: {_answer(segment)}")


def _answer(row: dict[str, Any]) -> str | None:
    """Return the label with its probability, or None for audio that got no label."""
    label = row["label"]
    return label and f"{label} ({row['probabilities'][label]:.0%})"


def evaluate(
    model: Model,
    manifest: Annotated[str | None, typer.Argument(help="The utterances to score.")] = None,
    checkpoint: Checkpoint = None,
    no_adapter: Annotated[
        bool, typer.Option("--no-adapter", help="Score the bare backbone, by the same tokens.")
    ] = False,
    split: Split = None,
    run: Annotated[
        str | None, typer.Option(help="Score zero-shot subjects on this run's dev split, for its report.")
    ] = None,
    gap: Gap = None,
    class_mix: ClassMix = None,
    intervals: Intervals = False,
    conditions: Annotated[
        bool,
        typer.Option("--conditions", help="Also score it on a telephone line, in noise, among voices and in a room."),
    ] = False,
    labels: Labels = None,
    out: Annotated[str | None, typer.Option(metavar="TABLE", help="Write each utterance's prediction here.")] = None,
    overwrite: Overwrite = False,
    overrides: Set = None,
    trust_code: TrustCode = False,
    address: ModelAddress = None,
    as_json: Json = False,
) -> None:
    """Score a model on a manifest. MODEL may also be text:MODEL, http://HOST/v1#MODEL or a file of subjects."""
    call(workflows.evaluate, _print_evaluation, locals() | {"no_adapter": None, "adapter": not no_adapter})


def _print_evaluation(result: dict[str, Any]) -> None:
    if "baselines" in result:
        printing.print_baselines(result)
    else:
        say(f"{result['checkpoint'] or 'The bare backbone'}, on split: {result['split']}")
        printing.print_metrics(result)
        printing_models.print_reliability(result)
    for note in result["notes"]:
        say(f"Note: {note}")
