"""A command hands its arguments to its workflow by name, which no type checker sees."""

import contextlib
import inspect

import pytest

from raysearch import workflows
from raysearch.audit.context import Common
from raysearch.cli import app, audit_commands

COMMANDS = {entry.callback.__name__: entry.callback for entry in app.registered_commands}
COMMANDS |= {f"audit_{entry.callback.__name__}": entry.callback for entry in audit_commands.app.registered_commands}


class Reached(Exception):
    pass


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"train", "search"}))
def test_with_every_flag_given_the_workflow_knows_each(name, monkeypatch):
    signature, command, seen = inspect.signature(getattr(workflows, name)), COMMANDS[name], {}

    def workflow(*arguments, **options):
        seen.update(signature.bind(*arguments, **options).arguments)
        raise Reached

    workflow.__signature__ = signature
    monkeypatch.setattr(workflows, name, workflow)
    declared = inspect.signature(command).parameters
    given = {key: ["a=b"] if "list[" in str(parameter.annotation) else "a" for key, parameter in declared.items()}
    with contextlib.suppress(Reached):
        command(**given)
    assert seen.get("options", {}).keys() <= Common.__annotations__.keys()
    assert len(seen) + len(seen.get("options", ())) >= len(given) - 1  # all but as_json


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("export", "export run --out=model"),
        ("report", "report run"),
        ("train", "train cpu --out=run"),
        ("replay", "train --replay=old:0 --out=run"),
        ("search", "search cpu --out=run"),
        ("plan", "search cpu --dry-run"),
        ("preflight", "search cpu --out=run --preflight"),
    ],
)
def test_what_a_library_prints_stays_out_of_the_json(cli, monkeypatch, name, command):
    signature = inspect.signature(getattr(workflows, name))

    def workflow(*arguments, **options):
        signature.bind(*arguments, **options)
        print("Setting accelerator to CPU")
        return "done"

    monkeypatch.setattr(workflows, name, workflow)
    done = cli(*command.split(), "--json")
    assert (done.json, done.err) == ({"report": "done"} if name == "report" else "done", "Setting accelerator to CPU\n")
