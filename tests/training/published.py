"""A Qwen2-Audio in the layout in which it is published, with weights that ZeRO stage 3 does not keep whole."""

import json

import torch
import transformers
from safetensors.torch import save_file

from tests.support.tiny_models import save_qwen2_audio

_WIDE = {
    "hidden_size": 64,
    "intermediate_size": 1601,
    "vocab_size": 1601,
    "num_hidden_layers": 1,
    "initializer_range": 0.05,
}
_LEGACY = {"model.language_model.": "language_model.model.", "lm_head.": "language_model.lm_head.", "model.": ""}
_SHARDS = 3


def _legacy(key):
    prefix = next(prefix for prefix in _LEGACY if key.startswith(prefix))
    return _LEGACY[prefix] + key.removeprefix(prefix)


def save_as_published(folder):
    """In shards, in bfloat16, and under the keys of transformers 4."""
    torch.manual_seed(0)
    settings = save_qwen2_audio(folder, text=_WIDE)
    model = transformers.Qwen2AudioForConditionalGeneration.from_pretrained(folder, dtype=torch.bfloat16)
    weights = {_legacy(key): weight.clone() for key, weight in model.state_dict().items()}
    (folder / "model.safetensors").unlink()
    files = {key: f"model-{1 + n % _SHARDS:05d}-of-{_SHARDS:05d}.safetensors" for n, key in enumerate(weights)}
    for file in set(files.values()):
        save_file({key: weights[key] for key in files if files[key] == file}, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    model.config.save_pretrained(folder)
    return settings
