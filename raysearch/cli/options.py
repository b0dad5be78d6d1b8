"""What the commands share: arguments, and how they reach a workflow."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from raysearch.cli.console import RESUMES, display, print_json
from raysearch.errors import UserError
from raysearch.fairness.measures import MEASURES

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run folder: a path, or an address such as s3://...")]
Json = Annotated[bool, typer.Option("--json", help="Put one JSON value, and nothing else, on stdout.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the spec.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join. Default: the job's, or a new local one.")]
ModelAddress = Annotated[
    str | None, typer.Option(help="A Ray cluster on which to run the model. Default: the job's, or this process.")
]
Checkpoint = Annotated[str | None, typer.Option(help="A checkpoint of the run, such as t003-e05.")]
Columns = Annotated[
    list[str] | None, typer.Option("--column", metavar="NAME=HEADER", help="Take this header for that column.")
]
Root = Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the run's audio is now, if it has moved.")]
Split = Annotated[str | None, typer.Option(help="train, dev, test or all. Default: test, if there is one.")]
Intervals = Annotated[bool, typer.Option("--intervals", help="Add 95% intervals and the noise floor.")]
MaxGap = Annotated[float | None, typer.Option(help="A limit on the gap, in points.")]
MaxDrop = Annotated[
    float | None,
    typer.Option("--max-score-drop", "--max-wf1-drop", help="A limit on the score given up against ERM, in points."),
]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the code of a user's own that the folder names.")]
MaxRecallGap = Annotated[float | None, typer.Option(help="A limit on every class's recall gap, in points.")]
MaxGroupDrop = Annotated[float | None, typer.Option(help="A limit on the W-F1 that any group loses against ERM.")]
Gap = Annotated[
    str | None,
    typer.Option(metavar="MEASURE", help=f"{', '.join(MEASURES)}, or MODULE:FUNCTION. Default: the search's."),
]
WorstLanguage = Annotated[bool, typer.Option("--worst-language", help="Judge the worst language's gap, not the mean.")]


def call(
    workflow: Callable[..., Any], for_people: Callable[[Any], None], given: dict[str, Any], interrupted: str = RESUMES
) -> Any:
    """Run a workflow with a command's arguments, show its result, and return it.

    `given` holds the arguments under the workflow's names, and `as_json`. One that is None or an empty list is not
    passed on, so it keeps the workflow's own default. A command also sets to None those of its flags that the workflow
    does not take. `for_people` prints the result unless JSON is asked for, and `interrupted` is printed on Ctrl-C.
    """
    arguments = {name: value for name, value in given.items() if name != "as_json" and value not in (None, [])}
    parameters = inspect.signature(workflow).parameters
    # DeepSpeed and the user's code print to stdout. On a terminal that does no harm, and a debugger needs it.
    with display(interrupted) as shown, contextlib.redirect_stdout(sys.stdout if sys.stdout.isatty() else sys.stderr):
        hooks = {"say": shown.say, "on_status": shown.status, "on_checkpoint": shown.checkpoint}
        arguments |= {name: hook for name, hook in hooks.items() if name in parameters}
        if "on_progress" in parameters or "options" in parameters:  # the audits take it among their options
            arguments["on_progress"] = shown.progress
        result = workflow(**arguments)
    if given["as_json"]:
        print_json(result)
    else:
        for_people(result)
    return result


def pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    """Return a repeated flag's `NAME=VALUE` items as a dictionary. Raise `UserError` if a side is missing."""
    values = {}
    for item in items or []:
        name, _, value = item.partition("=")
        values[name] = value
    if not all(name and value for name, value in values.items()):
        raise UserError(f"{flag} takes two names with = between them, but got {items}.")
    return values
