"""YAML 1.2, in which `5e-5` is a number, `no` is text and a repeated key is an error."""

import io
import re
from typing import Any

from ruamel import yaml
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor

from raysearch.errors import UserError

MAX_DEPTH = 20
MAX_ALIASES = 50
MAX_VALUES = 20_000


class _Constructor(SafeConstructor):
    """A label or a speaker such as `03`, `1_2` or `2020-01-01` stays text."""

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30})", node.value) else str(node.value)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.whole_number)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def _reader() -> yaml.YAML:
    reader = yaml.YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    return reader


def parse_yaml(text: str) -> Any:
    """Parse YAML. A UserError says where the text is not valid, or that it is too large."""
    try:
        _check_size(text)
        return _reader().load(text)
    except DuplicateKeyError as error:
        key = str(error.problem).partition(" with value")[0]  # the values may be secrets
        raise UserError(f"line {error.problem_mark.line + 1}: {key}. Keep one.") from None
    except yaml.error.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        cause = ": ".join(filter(None, (error.context, error.problem)))
        raise UserError(f"line {line}: not valid YAML ({cause}).{hint}") from None
    except (yaml.YAMLError, ValueError, TypeError, AssertionError) as error:
        raise UserError(f"not valid YAML ({error}).") from None


def yaml_text(tree: Any) -> str:
    """Return YAML that `parse_yaml` reads as this tree, with its keys in their order."""
    writer: Any = yaml.YAML(typ="safe", pure=True)
    writer.sort_base_mapping_type_on_output = False
    writer.width = 120
    text = io.StringIO()
    writer.dump(tree, text)
    return text.getvalue()


def _check_size(text: str) -> None:
    """Count the values as they would be with every alias expanded, without expanding any."""
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    values = 0
    aliases = 0
    for event in _reader().parse(text):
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
