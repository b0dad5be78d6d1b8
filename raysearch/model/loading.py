"""transformers' loaders, with errors that name the cause. None runs code from a model's folder."""

from pathlib import Path
from typing import Any

import transformers

from raysearch.errors import UserError
from raysearch.model.hub import model_folder

transformers.logging.set_verbosity_error()  # loading a part of a checkpoint is meant, and would list the rest
transformers.logging.disable_progress_bar()


def load_part(kind: Any, folder: Path, **options: Any) -> Any:
    if kind.__name__.startswith("Auto"):
        options["trust_remote_code"] = False
    try:
        return kind.from_pretrained(str(folder), **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{folder} cannot be loaded as {kind.__name__}: {cause}") from None


def load_weights(kind: Any, name: str, **options: Any) -> Any:
    """transformers fills in missing weights at random and only warns; here that is an error."""
    model, found = load_part(kind, model_folder(name), output_loading_info=True, **options)
    if missing := sorted(found["missing_keys"]):
        raise UserError(f"{name} lacks {len(missing)} weights of {kind.__name__}, such as {missing[0]}.")
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            # At its first evaluation, bitsandbytes would repack a 4-bit layer into a form that has no gradient.
            layer.support_avx512bf16_for_cpu = False
    return model


def load_config(name: str, key: str, *model_types: str) -> Any:
    config = load_part(transformers.AutoConfig, model_folder(name, weights=False))
    if model_types and config.model_type not in model_types:
        wanted = " or ".join(model_types)
        raise UserError(f"{key} is {name}, a {config.model_type} model, but this backbone needs {wanted}.")
    return config
