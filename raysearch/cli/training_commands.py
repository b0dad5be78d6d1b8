"""The commands that train."""

import sys
from typing import Annotated, Any

import typer

from raysearch import workflows
from raysearch.cli import printing_choices
from raysearch.cli.console import say
from raysearch.cli.options import Address, Json, Set, TrustCode, call
from raysearch.cli.printing_costs import print_plan, print_preflight
from raysearch.errors import UserError

Out = Annotated[str, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")]


def demo(
    out: Out = "runs/demo",
    seed: Annotated[int, typer.Option(min=0, help="Draws the corpus, the training and the search.")] = 0,
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Search a small synthetic corpus, and write the report."""
    call(workflows.demo, _print_demo, locals())


def _print_demo(result: dict[str, Any]) -> None:
    printing_choices.print_front(result)
    say(f"\n{result['selected']['reason']}")
    if test := result["test"]:
        printing_choices.print_figures(
            "On the test split (synthetic speech)", [("Chosen", test["selected"]), ("ERM", test["erm"])]
        )
        say(test["verdict"]["reason"])
    say(f"\nReport: {result['report']}")


def train(
    out: Out,
    spec: Annotated[str | None, typer.Argument(help="A YAML spec. A replay needs none.")] = None,
    overrides: Set = None,
    replay: Annotated[str | None, typer.Option(metavar="RUN:TRIAL", help="Repeat one trial of a run.")] = None,
    fold: Annotated[int | None, typer.Option(help="Which fold to repeat, if that run has folds.")] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Train one trial in this process, without Ray or DeepSpeed."""
    given = {"out": out, "overrides": overrides, "as_json": as_json}
    if replay is not None:
        source, _, trial = replay.rpartition(":")
        if not source or not trial.lstrip("tp").isdecimal():
            raise UserError(f"--replay takes RUN:TRIAL, such as runs/demo:3, but got {replay!r}.")
        if spec is not None:
            print(f"Note: a replay takes its settings from {source}, so {spec} is not read.", file=sys.stderr)
        replayed = {"source": source, "trial": int(trial.lstrip("tp")), "fold": fold, "trust_code": trust_code}
        call(workflows.replay, _print_trained, given | replayed)
    elif fold is not None:
        raise UserError("--fold goes with --replay. A single trial trains on the train split.")
    elif spec is not None:
        call(workflows.train, _print_trained, given | {"spec": spec})
    else:
        raise UserError("Give a spec, such as recommended-cpu, or --replay RUN:TRIAL.")


def _print_trained(result: dict[str, Any]) -> None:
    printing_choices.print_status(result)
    replay = result.get("replay")
    if replay and replay["compared"]:
        say(
            f"Over {replay['compared']} checkpoints, W-F1 and AVG gap differ from trial {replay['trial']}'s "
            f"by at most {replay['largest_difference']:.2f} points."
        )


def search(
    spec: Annotated[str, typer.Argument(help="A YAML file, or a shipped spec such as recommended-cpu.")],
    out: Annotated[str | None, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")] = None,
    overrides: Set = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, without loading weights.")] = False,
    preflight: Annotated[bool, typer.Option("--preflight", help="Prove the cluster with a few real steps.")] = False,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Run trials in parallel, and print their front."""
    if dry_run and preflight:
        raise UserError("Give --dry-run or --preflight, not both.")
    given = {"spec": spec, "overrides": overrides, "address": address, "as_json": as_json}
    if dry_run:
        call(workflows.plan, print_plan, given | {"out": out})
    elif out is None:
        raise UserError("Give a run folder with --out RUN.")
    elif preflight:
        call(workflows.preflight, print_preflight, given | {"out": out})
    else:
        call(workflows.search, _print_searched, given | {"out": out})


def _print_searched(result: dict[str, Any]) -> None:
    printing_choices.print_status(result)
    for sentence in result["words"]:
        say(f"\n{sentence}")
    say(f"\nThe run's choice: {result['choice']['reason']}\nReport: {result['report']}")
