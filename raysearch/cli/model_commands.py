"""The commands that use a checkpoint."""

from typing import Annotated, Any

import typer

from raysearch import workflows
from raysearch.cli import printing
from raysearch.cli.console import display, say
from raysearch.cli.options import Checkpoint, Intervals, Json, ModelAddress, Root, Run, Set, Split, TrustCode, show

Model = Annotated[str, typer.Argument(help="An exported folder, a run folder, or a spec for its bare backbone.")]


def export(
    run: Run,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
    checkpoint: Checkpoint = None,
    merge: Annotated[bool, typer.Option("--merge", help="Write a whole model, which needs no PEFT.")] = False,
    root: Root = None,
    address: ModelAddress = None,
    as_json: Json = False,
) -> None:
    """Write the chosen checkpoint as a PEFT folder or a whole model, with a model card."""
    with display() as shown:
        result = workflows.export(
            run, out, checkpoint=checkpoint, merge=merge, root=root, address=address, on_progress=shown.progress
        )
    show(result, as_json, _print_export)


def _print_export(result: dict[str, Any]) -> None:
    say(f"Exported {result['checkpoint']} to {result['folder']}")
    for claim in result["confirmed"]:
        say(f"Confirmed on unseen data: {claim}.")
    for claim in result["not_confirmed"]:
        say(f"Warning: for this checkpoint, unseen data could not confirm that {claim}.")
    if not result["confirmed"]:
        say("No claim about it is confirmed, and its model card says so.")


def predict(
    model: Model,
    audio: Annotated[list[str], typer.Argument(help="Audio files, or folders of them.")],
    transcript: Annotated[list[str] | None, typer.Option(help="For a multimodal model: one per file.")] = None,
    checkpoint: Checkpoint = None,
    overrides: Set = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Label audio files."""
    with display() as shown:
        result = workflows.predict(
            model,
            audio,
            transcript or [],
            checkpoint=checkpoint,
            overrides=overrides or [],
            trust_code=trust_code,
            on_progress=shown.progress,
        )
    show(result, as_json, _print_predictions)


def _print_predictions(results: list[dict[str, Any]]) -> None:
    for row in results:
        answer = row["label"] and f"{row['label']} ({row['probabilities'][row['label']]:.0%})"
        say(f"{row['audio']}: {'; '.join(filter(None, (answer, row['problem'])))}")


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
    intervals: Intervals = False,
    out: Annotated[str | None, typer.Option(metavar="TABLE", help="Write each utterance's prediction here.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that evaluate did not write.")] = False,
    overrides: Set = None,
    trust_code: TrustCode = False,
    address: ModelAddress = None,
    as_json: Json = False,
) -> None:
    """Score a model on a manifest. MODEL may also be text:MODEL, http://HOST/v1#MODEL or a file of subjects."""
    with display() as shown:
        result = workflows.evaluate(
            model,
            manifest,
            checkpoint=checkpoint,
            adapter=not no_adapter,
            split=split,
            intervals=intervals,
            out=out,
            overwrite=overwrite,
            run=run,
            address=address,
            overrides=overrides or [],
            trust_code=trust_code,
            on_progress=shown.progress,
        )
    show(result, as_json, _print_evaluation)


def _print_evaluation(result: dict[str, Any]) -> None:
    if "baselines" in result:
        printing.print_baselines(result)
    else:
        say(f"{result['checkpoint'] or 'The bare backbone'}, on split: {result['split']}")
        printing.print_metrics(result)
    for note in result["notes"]:
        say(f"Note: {note}")
