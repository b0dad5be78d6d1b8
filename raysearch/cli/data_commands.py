"""The commands that prepare data."""

import json
from typing import Annotated, Any

import typer

from raysearch import workflows
from raysearch.cli import printing
from raysearch.cli.console import display, say
from raysearch.cli.options import Columns, Json, Set, pairs, show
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
    result = workflows.import_corpus(
        layout,
        folder,
        out,
        genders=genders,
        audio=audio,
        fold=fold,
        language=language,
        published_splits=published_splits,
        seed=seed,
        overwrite=overwrite,
    )
    show(result, as_json, _print_import)


def _print_import(result: dict[str, Any]) -> None:
    say(f"Wrote {result['utterances']} utterances to {result['manifest']}")
    for key in ("splits", "languages", "genders", "labels"):
        say(f"  {key}: {', '.join(f'{name} {count}' for name, count in result[key].items())}")
    for note in result["notes"]:
        say(f"Note: {note}")


def check(
    manifests: Annotated[list[str], typer.Argument(metavar="MANIFEST...", help="Several are checked as one corpus.")],
    column: Columns = None,
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Count what is in a manifest, and list what is wrong with it."""
    named = [f"data.columns.{name}={json.dumps(header)}" for name, header in pairs(column, "--column").items()]
    with display() as shown:
        result = workflows.check(manifests, [*(overrides or []), *named], on_progress=shown.progress)
    show(result, as_json, printing.print_check)
