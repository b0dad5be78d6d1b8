"""transformers' loaders, with errors that name the cause. None runs code from a model's folder."""

import functools
from pathlib import Path
from typing import Any

import transformers

from raysearch.errors import ModelUnavailable, UserError
from raysearch.model.sources.hub import Source
from raysearch.model.sources.weight_files import is_safetensors

transformers.logging.set_verbosity_error()  # we load parts of checkpoints on purpose, and it would list the rest
transformers.logging.disable_progress_bar()


def _can_spell(tokenizer: Any) -> bool:
    return bool(tokenizer.decode(tokenizer.encode("a", add_special_tokens=False), skip_special_tokens=True).strip())


def _from_pretrained(kind: Any, place: str, **options: Any) -> Any:
    if kind.__name__.startswith("Auto"):
        options["trust_remote_code"] = False
    part = kind.from_pretrained(place, **options)
    tokenizer = getattr(part, "tokenizer", None) if isinstance(part, transformers.ProcessorMixin) else part
    # Without its files, transformers builds a tokenizer of special tokens alone, and says nothing.
    if isinstance(tokenizer, transformers.PreTrainedTokenizerBase) and not _can_spell(tokenizer):
        raise ModelUnavailable(f"{place} has no tokenizer's vocabulary, such as tokenizer.json.")
    return part


def _loaded(kind: Any, folder: Path, **options: Any) -> Any:
    try:
        return _from_pretrained(kind, str(folder), **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        error_class = ModelUnavailable if isinstance(error, OSError) else UserError
        raise error_class(f"{folder} cannot be loaded as {kind.__name__}: {cause}") from None


def load_part(kind: Any, source: Source, **options: Any) -> Any:
    """Load a tokenizer, a feature extractor or a processor. transformers fetches the files that it needs."""
    folder = source.completed(kind.__name__, functools.partial(_from_pretrained, kind))
    try:
        return _loaded(kind, folder, **options)
    except UserError as error:
        raise source.unreached(error) from None


def load_weights(kind: Any, source: Source, **options: Any) -> Any:
    """Load a model. A missing weight is an error here, where transformers would fill it at random and only warn."""
    options["use_safetensors"] = any(map(is_safetensors, source.weights()))
    # By default transformers fetches compiled GPU kernels from the hub, which no run could pin, and swaps them in.
    options["use_kernels"] = False
    model, loading_info = _loaded(kind, source.folder, output_loading_info=True, **options)
    if missing := sorted(loading_info["missing_keys"]):
        raise UserError(f"{source.name} lacks {len(missing)} weights of {kind.__name__}, such as {missing[0]}.")
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            # At its first evaluation, bitsandbytes would repack a 4-bit layer into a form that has no gradient.
            layer.support_avx512bf16_for_cpu = False
    return model


def load_config(source: Source, key: str, *model_types: str) -> Any:
    """Load a model's configuration, and require one of `model_types` if any are given. `key` is named in the error."""
    config = _loaded(transformers.AutoConfig, source.folder)
    if model_types and config.model_type not in model_types:
        wanted = " or ".join(model_types)
        raise UserError(f"{key} is {source.name}, a {config.model_type} model, but this backbone needs {wanted}.")
    return config


def cut_to_layers(config: Any, layers: int) -> Any:
    """Make a language model's configuration end after that many layers, so that later ones are never loaded."""
    config.num_hidden_layers = layers
    if "layer_types" in vars(config) and config.layer_types:
        config.layer_types = config.layer_types[:layers]
    return config
