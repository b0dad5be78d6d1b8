"""Rewrite the marked blocks of spec.md and commands.md from the code: python docs/reference/generate.py

A key's meaning is written in the last column of spec.md, and is kept.
"""

import json
import re
from collections import Counter
from pathlib import Path

import typer

from raysearch.cli import app
from raysearch.config.spec import Spec

KINDS = {"string": "text", "array": "list", "object": "mapping", "null": ""}
LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def takes(schema):
    if "anyOf" in schema:
        return "/".join(filter(None, map(takes, schema["anyOf"])))
    limits = ", ".join(f"{sign}{schema[name]:g}" for name, sign in LIMITS.items() if name in schema)
    return "/".join(schema.get("enum", ())) or f"{KINDS.get(schema['type'], schema['type'])} {limits}".strip()


def keys(schema, definitions, prefix=""):
    for name, field in schema["properties"].items():
        if "$ref" in field:
            yield from keys(definitions[field["$ref"].split("/")[-1]], definitions, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def section(name, page):
    meanings, schema = dict(re.findall(r"^`(\S+)` \|.*\| (.*)$", page, re.M)), Spec.model_json_schema()
    yield "Key | Takes | Default | Meaning\n-|-|-|-"
    for key, field in keys(schema, schema["$defs"]):
        if key.startswith(f"{name}."):
            default = json.dumps(field["default"]).replace('"', "")
            yield f"`{key}` | {takes(field)} | `{default}` | {meanings.get(key, '')}".strip()


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def usage(parameter):
    name = (parameter.metavar or parameter.name).upper()
    if parameter.param_type_name == "argument":
        return name if parameter.required else f"[{name}]"
    kind = {int: "N", float: "NUMBER"}.get(parameter.type_descriptor.annotation, "VALUE")
    return "/".join(parameter.opts) + ("" if parameter.is_flag else f" {parameter.metavar or kind}")


def described(parameter):
    default = "" if parameter.default is None or parameter.default is False else f" Default: `{parameter.default}`."
    return f"- `{usage(parameter)}`: {parameter.help}{default}"


def manual():
    found = dict(commands(typer.main.get_command(app)))
    uses = Counter(described(own) for command in found.values() for own in command.params)
    for title, command in found.items():
        shown = [own for own in command.params if own.param_type_name == "argument" or own.required]
        shared = [own for own in command.params if uses[described(own)] > 1]
        yield f"### {title}\n\n`raysearch {' '.join([title, *map(usage, shown)])}`\n\n{command.help}\n"
        yield from (described(own) for own in command.params if own not in shared)
        yield f"- Shared: {', '.join(f'`{usage(own).split()[0]}`' for own in shared)}\n"
    yield "## Shared arguments and flags\n"
    yield from sorted(line for line, count in uses.items() if count > 1)


def generated(page):
    def fill(match):
        lines = manual() if match[1] == "commands" else section(match[1], page)
        return "\n".join([f"<!--{match[1]}-->\n", *lines, "\n<!--end-->"])

    return re.sub(r"<!--(\w+)-->.*?<!--end-->", fill, page, flags=re.S)


if __name__ == "__main__":
    for name in ("spec.md", "commands.md"):
        path = Path(__file__).with_name(name)
        path.write_text(generated(path.read_text("utf-8")), "utf-8")
