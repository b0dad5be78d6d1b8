"""An adapter: the trained weights as a standard PEFT folder. It is written and read here."""

import json
from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from raysearch.model.backbone import Backbone

_CONFIG = "adapter_config.json"
_WEIGHTS = "adapter_model.safetensors"
_SPEECH = "speech.safetensors"  # the weights outside the adapted module: a projector, an encoder or a head
_PEFT_PREFIX = "base_model.model."
# vLLM matches none of a speech-LLM adapter's keys, and would silently serve the base model. But it refuses an adapter
# that has `modules_to_save`, and prints them, so this name tells the user what to do. PEFT ignores a name there that no
# module has.
_NOT_FOR_VLLM = "for_vllm_export_with_merge"


def _adapted_prefix(backbone: Backbone) -> str:
    """Return how the names of the weights in the adapted module begin. It is empty if that is the whole model."""
    return f"{backbone.adapted_module}." if backbone.adapted_module else ""


def _modules_to_save(backbone: Backbone) -> list[str] | None:
    if backbone.adapted_module:
        return None
    return [backbone.projector_module if backbone.trains_projector else _NOT_FOR_VLLM]


def adapter_files(backbone: Backbone, weights: Mapping[str, Tensor]) -> dict[str, bytes]:
    """Return an adapter's files by name. `weights` are the trainable weights and the statistics, and no frozen ones."""
    from peft import LoraConfig  # imported here, so that a probe loads without PEFT

    prefix = _adapted_prefix(backbone)
    adapted = {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}
    speech = {name: weight for name, weight in weights.items() if not name.startswith(prefix)}
    lora = backbone.settings.lora
    config = LoraConfig(
        base_model_name_or_path=backbone.lm_source.repository,
        revision=backbone.lm_source.revision,
        r=lora.r,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        modules_to_save=_modules_to_save(backbone),
        inference_mode=True,
    ).to_dict()
    config["target_modules"] = sorted(name.partition(".lora_A")[0] for name in adapted if ".lora_A" in name)
    tensors = {_PEFT_PREFIX + name.replace(".default.", "."): weight for name, weight in adapted.items()}
    files = {
        _CONFIG: json.dumps(config, indent=1, sort_keys=True).encode(),
        _WEIGHTS: safetensors.torch.save(tensors, {"format": "pt"}),
    }
    if speech:
        files[_SPEECH] = safetensors.torch.save(speech, {"format": "pt"})
    return files


def adapter_weights(backbone: Backbone, files: Mapping[str, bytes]) -> dict[str, Tensor]:
    """Return the weights in an adapter's files, named as the network names them. This undoes `adapter_files`."""
    prefix = _adapted_prefix(backbone)
    weights = safetensors.torch.load(files[_SPEECH]) if _SPEECH in files else {}
    adapted = safetensors.torch.load(files[_WEIGHTS]) if _WEIGHTS in files else {}
    for stored_name, weight in adapted.items():
        name = stored_name.removeprefix(_PEFT_PREFIX)
        if ".lora_" in name:
            name = name.replace(".weight", ".default.weight")
        weights[prefix + name] = weight
    return weights
