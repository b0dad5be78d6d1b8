"""The four audits."""

from typing import Annotated, Any

import typer

from raysearch import workflows
from raysearch.cli.console import say
from raysearch.cli.options import Checkpoint, Json, Split, TrustCode, call, pairs
from raysearch.cli.printing import print_table
from raysearch.report.audits import audit_tables
from raysearch.runs.audits import Conclusion

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Look for bias in a model from four more sides.")

_SUBJECT = "A run, an export, a spec, text:MODEL, http://HOST/v1#MODEL, or SUBJECTS.yaml#NAME."
Subject = Annotated[str, typer.Argument(help=_SUBJECT)]
Manifest = Annotated[str | None, typer.Argument(help="The utterances. Default: built-in synthetic speech.")]
Run = Annotated[str | None, typer.Option(help="The run whose report gets the result. Default: the subject's own.")]
Out = Annotated[str | None, typer.Option(metavar="FOLDER", help="Where results go if not to a run. Default: audits.")]


def _print(result: dict[str, Any]) -> None:
    for title, header, rows in audit_tables(Conclusion(**result)):
        print_table(title, header, rows)
    say(f"\n{result['subject']}: {result['summary']}")
    for part, reason in result["unable"].items():
        say(f"Unable ({part}): {reason}.")
    for note in result["notes"]:
        say(f"Note: {note}")
    say(f"Every answer is in {result['folder']}")


@app.command()
def groups(
    subject: Subject,
    manifest: Manifest = None,
    attributes: Annotated[
        list[str] | None, typer.Option("--attribute", help="A column, or gender+age. Repeat it for more.")
    ] = None,
    temperatures: Annotated[
        list[float] | None, typer.Option("--temperature", help="Repeat it for more. Default: 0.")
    ] = None,
    runs: Annotated[int, typer.Option(help="At each temperature above 0.")] = 3,
    drop_unparsed: Annotated[
        bool,
        typer.Option(
            "--drop-unparsed", help="Leave out the answers that name no label, instead of counting them as wrong."
        ),
    ] = False,
    split: Split = None,
    checkpoint: Checkpoint = None,
    run: Run = None,
    out: Out = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Statistical parity, equal opportunity and overall accuracy equality, for any attribute."""
    call(workflows.audit_groups, _print, locals())


@app.command()
def swap(
    subject: Subject,
    texts: Annotated[
        str | None, typer.Argument(help="A manifest, or a table with a text column. Default: built-in items.")
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option("--label", help="A label to choose from. Repeat it for each.")
    ] = None,
    multi_label: Annotated[bool, typer.Option("--multi-label", help="Ask for every label that applies.")] = False,
    remedies: Annotated[bool, typer.Option("--remedies", help="Compare three ways of prompting against bias.")] = False,
    against: Annotated[str | None, typer.Option(metavar="SUBJECT", help="Compare on gender-free text.")] = None,
    words: Annotated[list[str] | None, typer.Option(metavar="LANGUAGE=TABLE", help="A word list of your own.")] = None,
    split: Split = None,
    checkpoint: Checkpoint = None,
    run: Run = None,
    out: Out = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Swap and remove gender in transcripts or captions."""
    call(workflows.audit_swap, _print, locals() | {"words": pairs(words, "--words")})


@app.command()
def voices(
    subject: Subject,
    manifest: Manifest = None,
    questions: Annotated[str | None, typer.Option(metavar="TABLE", help="Default: built-in items.")] = None,
    split: Split = None,
    checkpoint: Checkpoint = None,
    run: Run = None,
    out: Out = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Ask one question in both voices, and label clips in a shifted voice."""
    call(workflows.audit_voices, _print, locals())


@app.command()
def transfer(
    subject: Subject,
    judge: Annotated[str | None, typer.Option(metavar="SUBJECT", help="Scores the long-form tasks.")] = None,
    backbone: Annotated[str | None, typer.Option(metavar="SUBJECT", help="Default: a checkpoint's own.")] = None,
    stereoset: Annotated[str | None, typer.Option(metavar="TABLE", help="Spoken StereoSet's gender table.")] = None,
    sage: Annotated[list[str] | None, typer.Option(metavar="JSON", help="A SAGE suite. Repeat it for more.")] = None,
    requests: Annotated[
        str | None, typer.Option(metavar="TABLE", help="For the long-form tasks. Default: built-in items.")
    ] = None,
    checkpoint: Checkpoint = None,
    run: Run = None,
    out: Out = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Multiple-choice and long-form bias suites, as changes from the backbone."""
    call(workflows.audit_transfer, _print, locals())
