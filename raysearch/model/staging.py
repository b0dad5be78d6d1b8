"""Before a run begins: fetch a model's weights, and see that it loads and can tell the labels apart."""

import contextlib
import hashlib
import importlib.metadata
import json
from collections.abc import Sequence

from raysearch import __version__, user_code
from raysearch.config.sections import Model
from raysearch.data.cache import cache_root
from raysearch.data.whole_files import put_whole
from raysearch.errors import UserError
from raysearch.model.hub import model_folder


def _stamp(names: Sequence[str]) -> list[str]:
    files = (path for name in names for path in sorted(model_folder(name).iterdir()))
    return [f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in files]


def stage(model: Model, labels: Sequence[str]) -> None:
    """A model that has passed is remembered: the check imports torch, which a search's driver has no other use for."""
    facts = [model.model_dump(), list(labels), __version__, importlib.metadata.version("transformers")]
    facts += [user_code.digest_in_use(model.backbone)] if user_code.is_import_path(model.backbone) else []
    path = cache_root() / "models-1" / hashlib.blake2b(json.dumps(facts).encode(), digest_size=16).hexdigest()
    with contextlib.suppress(OSError, ValueError, UserError):
        names, stamp = json.loads(path.read_text())
        if stamp == _stamp(names):
            return
    import torch

    from raysearch.model.backbones import backbone_for
    from raysearch.model.network import Network
    from raysearch.model.task import Task

    backbone = backbone_for(model, labels)
    Task.of(backbone, labels)
    if model.lora.targets:
        with torch.device("meta"):
            Network(backbone, weights=False)
    names = [backbone.encoder_name, backbone.lm_name]
    passed = json.dumps([names, _stamp(names)])
    with contextlib.suppress(OSError):
        put_whole(path, lambda partial: partial.write_text(passed))
