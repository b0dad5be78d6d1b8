"""Whether a model's name, as a user wrote it, means a folder or a repository on the hub.

`models/clinic-v3` could be either. The hub is asked with the user's token, so a name that is evidently meant as a
folder never goes there, even if the folder is missing.
"""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raysearch.text import as_key

MODEL_KEYS = ("model.name", "model.encoder", "model.lm")
SHIPPED = Path(__file__).parents[1] / "search_spaces"
_TYPO_LIKENESS = 0.8  # by difflib's ratio: one wrong letter in five


def located_model(name: str, folder: Path) -> str:
    """Return a folder's absolute path, or the name itself if it is meant for the hub.

    A path counts from `folder`, where the file that has the name lies, or failing that from the current folder.
    """
    path = Path(name.strip().replace("\\", "/")).expanduser()
    homes = [folder, Path.cwd()]
    for home in homes:
        if (home / path).exists():
            return str((home / path).resolve())
    if "@" in name or folder == SHIPPED:
        return name
    for home in homes:
        if _seems_to_lie_in(home, path) and not _is_cached_from_the_hub(name):
            return str(home.absolute() / path)
    return name


def with_located_models(settings: Mapping[Any, Any], folder: Path, prefix: str = "") -> dict[Any, Any]:
    """The settings, in sections or with dotted keys, with `located_model` of each model that they name."""
    located = dict(settings)
    for name, value in settings.items():
        key = prefix + as_key(str(name))
        if isinstance(value, Mapping):
            located[name] = with_located_models(value, folder, f"{key}.")
        elif key in MODEL_KEYS and isinstance(value, str | Path):
            located[name] = located_model(str(value), folder)
    return located


def _seems_to_lie_in(home: Path, path: Path) -> bool:
    """Whether the path's first folder is there, or a model is there under nearly that name."""
    if path.is_absolute() or not path.parts:
        return False
    first, *rest = path.parts
    if os.path.lexists(home / first):  # also a link to a disk that is not mounted
        return True
    try:
        neighbours = [entry.name for entry in home.iterdir()]
        similar = difflib.get_close_matches(first, neighbours, n=10, cutoff=_TYPO_LIKENESS)
        return any(home.joinpath(neighbour, *rest, "config.json").is_file() for neighbour in similar)
    except OSError:  # a folder that may not be listed
        return False


def _is_cached_from_the_hub(name: str) -> bool:
    """Return whether the hub's cache has the model. If so, a folder named like its owner is ignored."""
    try:
        from huggingface_hub import try_to_load_from_cache  # only the training stack has it

        return isinstance(try_to_load_from_cache(name, "config.json"), str)
    except (ImportError, ValueError):  # the hub's client refuses a name that no repository could have
        return False
