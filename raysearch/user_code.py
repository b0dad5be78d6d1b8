"""Code of the user's own, named as `package.module:Name`.

A name is imported only once it is trusted: because the user wrote it in a spec or a flag, or asked for it. One that
a run folder or an export merely holds is not.
"""

import ast
import functools
import hashlib
import importlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from raysearch.errors import UserError

_IMPORT_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")
_trusted: dict[str, list[str]] = {}  # each name, and the folders that it is looked for in besides Python's own


def is_import_path(name: object) -> bool:
    return isinstance(name, str) and bool(_IMPORT_PATH.fullmatch(name))


def trust(name: str, *folders: str | Path) -> None:
    _trusted[name] = list(dict.fromkeys([*map(str, (*folders, Path.cwd())), *_trusted.get(name, [])]))


def is_usable(name: str) -> bool:
    return name in _trusted or not is_import_path(name)


def imported(name: str) -> Any:
    if not is_usable(name):
        raise UserError(f"This needs the code {name}, which is imported only if you ask for it with --trust-code.")
    module, _, attribute = name.partition(":")
    if module == "__main__":
        raise UserError(
            f"{name} is in a script or a notebook, where no worker can find it. Put it in a file of its own."
        )
    if module not in sys.modules:
        sys.path += [folder for folder in _trusted[name] if folder not in sys.path]
        importlib.invalidate_caches()
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # whatever the module raises as it runs
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        places = " It is looked for on Python's path, beside the spec and in the current folder." * is_missing
        raise UserError(f"{name} cannot be imported: {type(error).__name__}: {error}.{places}") from None


def root_of(name: str) -> Path:
    """The folder from which it was imported."""
    imported(name)
    module = sys.modules[name.partition(":")[0]]
    return Path(str(module.__file__)).absolute().parents[module.__name__.count(".") + hasattr(module, "__path__")]


def is_installed(name: str) -> bool:
    return root_of(name).name in ("site-packages", "dist-packages")


def _imports_in(source: bytes, package: Sequence[str]) -> Iterator[list[str]]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            yield from ([*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


def source_files(name: str) -> dict[Path, bytes]:
    """By their paths in `root_of`: its module, and every module from there that it imports, directly or not."""
    root, waiting, found = root_of(name), [name.partition(":")[0].split(".")], dict[Path, bytes]()
    installed = waiting[0][0] if is_installed(name) else None
    while waiting:
        parts = waiting.pop()
        if parts[0] == "raysearch" or installed not in (None, parts[0]):
            continue
        for stem in (Path(*parts[: depth + 1]) for depth in range(len(parts))):
            for path in {stem / "__init__.py", stem.with_suffix(".py")} - found.keys():
                if (root / path).is_file():
                    found[path] = (root / path).read_bytes()
                    waiting += _imports_in(found[path], path.parent.parts)
    return found


def digest(name: str) -> str:
    files = sorted((path.as_posix(), content) for path, content in source_files(name).items())
    return hashlib.blake2b(repr(files).encode(), digest_size=8).hexdigest()


def digest_in_use(name: str) -> str:
    """Of the code that this process runs, which an edit after its import does not change."""
    return _first_digest(name, imported(name))


@functools.cache
def _first_digest(name: str, loaded: object) -> str:
    return digest(name)


def hand_over(names: Iterable[str]) -> dict[str, str]:
    """What another process needs for `take_over`."""
    return {name: str(root_of(name)) for name in names}


def take_over(roots: Mapping[str, str]) -> None:
    for name, root in roots.items():
        trust(name, root)
        digest_in_use(name)
