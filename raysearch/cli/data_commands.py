"""The commands that prepare data."""

import json
from typing import Annotated, Any

import typer

from raysearch import workflows
from raysearch.cli import printing
from raysearch.cli.console import say
from raysearch.cli.options import Columns, Json, Set, call, pairs
from raysearch.corpus.importers import IMPORTERS


def import_corpus(
    layout: Annotated[str, typer.Argument(metavar="FORMAT", help=", ".join(IMPORTERS))],
    folder: Annotated[str, typer.Argument(help="The corpus, as it was unpacked.")],
    out: Annotated[str, typer.Option(metavar="MANIFEST", help="A .csv, .tsv, .jsonl or .parquet file.")],
    genders: Annotated[str | None, typer.Option(metavar="TABLE", help="A table of speaker and gender.")] = None,
    audio: Annotated[str | None, typer.Option(metavar="FOLDER", help="The clips, if they are not in FOLDER.")] = None,
    fold: Annotated[int, typer.Option(help="Which of EmoBox's folds.")] = 1,
    language: Annotated[str | None, typer.Option(help="For an EmoBox corpus whose language is not known.")] = None,
    published_splits: Annotated[
        bool, typer.Option("--published-splits", help="MELD-ST: keep lines that cross splits.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Of the split, if the corpus has none.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a manifest that differs.")] = False,
    as_json: Json = False,
) -> None:
    """Write the manifest of a published corpus."""
    call(workflows.import_corpus, _print_import, locals())


def _print_import(result: dict[str, Any]) -> None:
    say(f"Wrote {result['utterances']} utterances to {result['manifest']}")
    for key in ("splits", "languages", "genders", "labels"):
        counts = ", ".join(f"{name} {count}" for name, count in result[key].items())
        say(f"  {key}: {counts}")
    for note in result["notes"]:
        say(f"Note: {note}")


def check(
    manifests: Annotated[list[str], typer.Argument(metavar="MANIFEST...", help="Several are checked as one corpus.")],
    column: Columns = None,
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Count what is in a manifest, and list what is wrong with it."""
    column_overrides = [
        f"data.columns.{name}={json.dumps(header)}" for name, header in pairs(column, "--column").items()
    ]
    given = {"manifest": manifests, "overrides": [*(overrides or []), *column_overrides], "as_json": as_json}
    call(workflows.check, printing.print_check, given)


def transcribe(
    manifest: Annotated[str, typer.Argument(help="The utterances. Those that have a transcript keep it.")],
    out: Annotated[str, typer.Option(metavar="MANIFEST", help="A .csv, .tsv, .jsonl or .parquet file.")],
    model: Annotated[str | None, typer.Option(help="A Whisper model. Default: openai/whisper-base.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an --out that is not as raysearch wrote it.")
    ] = False,
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Write a copy of a manifest in which Whisper has made the missing transcripts."""
    call(workflows.transcribe, _print_transcribed, locals())


def _print_transcribed(result: dict[str, Any]) -> None:
    counts = f"{result['transcribed']} transcribed, {result['kept']} kept, {result['blank']} still blank"
    say(f"Wrote {result['manifest']}: {counts}.")
    for note in result["notes"]:
        say(f"Note: {note}")
