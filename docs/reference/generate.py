"""Rewrite the marked blocks of spec.md and commands.md from the code: python docs/reference/generate.py

A block runs from `<!--NAME-->` to `<!--end-->`, where NAME is `commands` or a section of the spec. A key's meaning is
written by hand in the last column of spec.md, and is kept.
"""

import json
import re
from collections import Counter
from pathlib import Path

import typer

from raysearch.cli import app
from raysearch.config.spec import Spec

TYPE_NAMES = {"string": "text", "array": "list", "object": "mapping", "null": ""}
LIMIT_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
KEY_ROW = re.compile(r"^\| `(?P<key>\S+)` \| [^|]* \| `(?P<default>[^|]*)` \|(?P<meaning>[^|]*)\|$", re.M)


def accepted_values(schema):
    """Describe what a key takes, such as `integer ≥1`, from its JSON schema."""
    if "anyOf" in schema:
        alternatives = [accepted_values(alternative) for alternative in schema["anyOf"]]
        return " or ".join(filter(None, alternatives))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    type_name = TYPE_NAMES.get(schema["type"], schema["type"])
    limits = ", ".join(f"{sign}{schema[name]:g}" for name, sign in LIMIT_SIGNS.items() if name in schema)
    return f"{type_name} {limits}".strip()


def keys(schema, definitions, prefix=""):
    """Yield each dotted key under a JSON schema, with the key's own schema."""
    for name, field in schema["properties"].items():
        if "$ref" in field:
            section = definitions[field["$ref"].split("/")[-1]]
            yield from keys(section, definitions, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def key_table(section, page):
    """Yield the lines of one section's table, with the meanings that the page already has."""
    meanings = {row["key"]: row["meaning"].strip() for row in KEY_ROW.finditer(page)}
    schema = Spec.model_json_schema()
    yield "| Key | Takes | Default | Meaning |"
    yield "|---|---|---|---|"
    for key, field in keys(schema, schema["$defs"]):
        if key.startswith(f"{section}."):
            default = json.dumps(field["default"]).replace('"', "")
            yield f"| `{key}` | {accepted_values(field)} | `{default}` | {meanings.get(key, '')} |"


def commands(group, prefix=""):
    """Yield each command with its whole name, such as `audit swap`."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def is_argument(parameter):
    return parameter.param_type_name == "argument"


def usage(parameter):
    """Return an argument or a flag as it is typed, such as `[SPEC]` or `--fold N`."""
    if is_argument(parameter):
        name = (parameter.metavar or parameter.name).upper()
        return name if parameter.required else f"[{name}]"
    flag = "/".join(parameter.opts)
    if parameter.is_flag:
        return flag
    placeholder = {int: "N", float: "NUMBER"}.get(parameter.type_descriptor.annotation, "VALUE")
    return f"{flag} {parameter.metavar or placeholder}"


def list_item(parameter):
    item = f"- `{usage(parameter)}`: {parameter.help}"
    if parameter.default is None or parameter.default is False:
        return item
    return f"{item} Default: `{parameter.default}`."


def command_manual():
    """Yield the lines that describe every command. What several commands take is described once, at the end."""
    by_name = dict(commands(typer.main.get_command(app)))
    uses = Counter(list_item(parameter) for command in by_name.values() for parameter in command.params)
    for name, command in by_name.items():
        main_parameters = [parameter for parameter in command.params if is_argument(parameter) or parameter.required]
        synopsis = " ".join([name, *map(usage, main_parameters)])
        yield f"### {name}\n\n`raysearch {synopsis}`\n\n{command.help}\n"
        shared = []
        for parameter in command.params:
            if uses[list_item(parameter)] > 1:
                shared.append(f"`{usage(parameter).split()[0]}`")
            else:
                yield list_item(parameter)
        yield f"- It takes these [shared arguments and flags](#shared-arguments-and-flags): {', '.join(shared)}.\n"
    yield "## Shared arguments and flags\n"
    yield from sorted(item for item, count in uses.items() if count > 1)


def generated(page):
    """Return the page with every marked block written anew."""

    def block(match):
        name = match[1]
        lines = command_manual() if name == "commands" else key_table(name, page)
        return "\n".join([f"<!--{name}-->\n", *lines, "\n<!--end-->"])

    return re.sub(r"<!--(\w+)-->.*?<!--end-->", block, page, flags=re.S)


if __name__ == "__main__":
    for file_name in ("spec.md", "commands.md"):
        path = Path(__file__).with_name(file_name)
        path.write_text(generated(path.read_text("utf-8")), "utf-8")
