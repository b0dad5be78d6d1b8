"""YAML without its surprises.

PyYAML follows YAML 1.1: `5e-5` is text, `no` is false, `010` is 8, and the last of two equal keys wins.
Here numbers and booleans follow YAML 1.2, a number with a leading zero stays text, and a repeated key is
an error.
"""

import re
from typing import Any, ClassVar

import yaml

from raysearch.errors import UserError

MAX_DEPTH = 20
MAX_ALIASES = 50
MAX_VALUES = 20_000


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in seen:
                raise UserError(f"line {line}: {name!r} is already set on line {seen[name]}. Keep one.")
            seen[name] = line
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def parse_yaml(text: str) -> Any:
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        cause = ": ".join(filter(None, (error.context, error.problem)))
        raise UserError(f"line {line}: not valid YAML ({cause}).{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"not valid YAML ({error}).") from None


def _check_size(text: str) -> None:
    """Count the values as they would be with every alias expanded, without expanding any."""
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    values = aliases = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            aliases += 1
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if len(unclosed) > MAX_DEPTH:
            raise UserError(f"nested more than {MAX_DEPTH} levels deep.")
        if aliases > MAX_ALIASES:
            raise UserError(f"more than {MAX_ALIASES} aliases.")
        if values > MAX_VALUES:
            raise UserError(f"more than {MAX_VALUES:,} values once its aliases are expanded.")
