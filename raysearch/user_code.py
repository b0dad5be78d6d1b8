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
    """Allow the name to be imported. It is also looked for in these folders, and in the current one."""
    new_folders = [str(folder) for folder in (*folders, Path.cwd())]
    _trusted[name] = list(dict.fromkeys(new_folders + _trusted.get(name, [])))


def is_usable(name: str) -> bool:
    """Return whether the name is trusted, or names no code at all."""
    return name in _trusted or not is_import_path(name)


def imported(name: str) -> Any:
    """Import and return what the name stands for. Raises UserError if it is untrusted or cannot be imported."""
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
        message = f"{name} cannot be imported: {type(error).__name__}: {error}."
        if is_missing:
            message += " It is looked for on Python's path, beside the spec and in the current folder."
        raise UserError(message) from None


def root_of(name: str) -> Path:
    """Return the folder on Python's path from which the name was imported."""
    imported(name)
    module = sys.modules[name.partition(":")[0]]
    depth = module.__name__.count(".")
    if hasattr(module, "__path__"):  # a package, whose file is its __init__.py
        depth += 1
    return Path(str(module.__file__)).absolute().parents[depth]


def is_installed(name: str) -> bool:
    return root_of(name).name in ("site-packages", "dist-packages")


def _imports_in(source: bytes, package: Sequence[str]) -> Iterator[list[str]]:
    """Yield the parts of each dotted name that the source imports. Relative imports count from `package`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name.split(".")
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = node.module.split(".") if node.module else []
            for alias in node.names:
                yield [*base, *module, alias.name]


def source_files(name: str) -> dict[Path, bytes]:
    """Return the source of the name's module, and of every module under `root_of` that it imports, directly or not.

    The paths are relative to that root. For an installed package, other installed packages are left out.
    """
    root = root_of(name)
    module = name.partition(":")[0].split(".")
    only_package = module[0] if is_installed(name) else None
    sources: dict[Path, bytes] = {}
    waiting = [module]
    while waiting:
        parts = waiting.pop()
        if parts[0] == "raysearch" or only_package not in (None, parts[0]):
            continue
        for depth in range(1, len(parts) + 1):
            stem = Path(*parts[:depth])
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                if path not in sources and (root / path).is_file():
                    sources[path] = (root / path).read_bytes()
                    waiting += _imports_in(sources[path], path.parent.parts)
    return sources


def digest(name: str) -> str:
    """Return a hash of the name's source files, as they are on disk now."""
    files = sorted((path.as_posix(), content) for path, content in source_files(name).items())
    return hashlib.blake2b(repr(files).encode(), digest_size=8).hexdigest()


def digest_in_use(name: str) -> str:
    """Return the digest of the code that this process runs. An edit after its import does not change it."""
    return _first_digest(name, imported(name))


@functools.cache
def _first_digest(name: str, loaded: object) -> str:
    return digest(name)


def hand_over(names: Iterable[str]) -> dict[str, str]:
    """Return the root of each name, which another process passes to `take_over`."""
    return {name: str(root_of(name)) for name in names}


def take_over(roots: Mapping[str, str]) -> None:
    """Trust and import the code that another process has handed over."""
    for name, root in roots.items():
        trust(name, root)
        digest_in_use(name)
