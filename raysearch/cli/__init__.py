"""The command line. Each command parses, calls one function of `raysearch.workflows`, and prints."""

import io
import signal
import sys
from typing import Annotated

import typer

from raysearch import __version__
from raysearch.cli import analysis_commands as analysis
from raysearch.cli import audit_commands as audit
from raysearch.cli import data_commands as data
from raysearch.cli import model_commands as model
from raysearch.cli import training_commands as training
from raysearch.errors import DiskFull, StorageError, TrainingError, UserError, is_disk_full

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _raysearch(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Search for speech-emotion models that are accurate and work as well for women as for men."""


app.command()(training.demo)
app.command("import")(data.import_corpus)
for _command in (
    data.check,
    data.transcribe,
    training.train,
    training.search,
    analysis.status,
    analysis.front,
    analysis.select,
    analysis.confirm,
    analysis.compare,
    analysis.report,
    analysis.metrics,
    model.export,
    model.predict,
    model.evaluate,
):
    app.command()(_command)
app.add_typer(audit.app, name="audit")


def _explained(error: Exception) -> Exception:
    """Return the error, or a clearer one if it is a full disk that raysearch has not yet explained.

    raysearch names each file that it fails to write, so such an error was met by `print` or by a library.
    """
    if isinstance(error, OSError) and is_disk_full(error) and not isinstance(error, StorageError):
        return DiskFull.at(error.filename or "The command's output, or a temporary file,", error)
    return error


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Exit with 2 on a user's mistake, 1 if training or the disk fails, and 130 when interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `ray job stop` is then as clean as Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that lacks a label's letters is no reason to fail
    try:
        app(arguments, prog_name="raysearch")
    except (UserError, TrainingError, OSError) as error:
        print(f"Error: {_explained(error)}", file=sys.stderr)
        is_mistake = isinstance(error, UserError | PermissionError | NotADirectoryError | FileExistsError)
        sys.exit(2 if is_mistake else 1)
