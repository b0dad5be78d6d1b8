"""The layers that `model.lora.targets` names."""

import re

from torch import nn
from transformers.pytorch_utils import Conv1D

from raysearch.errors import UserError, suggest


def named_layers(targets: str, adapted: nn.Module, within: nn.Module, possible: str = ".*") -> str:
    """A pattern for the linear layers of `within` whose names in `adapted` end in one of `targets`."""
    linear = {layer for layer in within.modules() if isinstance(layer, nn.Linear | Conv1D)}
    names = [name for name, layer in adapted.named_modules() if layer in linear and re.fullmatch(possible, name)]
    chosen = {end: [name for name in names if f".{name}".endswith(f".{end}")] for end in targets.split(",")}
    for end in (end for end, found in chosen.items() if not found):
        known = {name.rpartition(".")[2] for name in names}
        raise UserError(f"model.lora.targets has {end}, but no layer that can be adapted does. {suggest(end, known)}")
    return "|".join(re.escape(name) for found in chosen.values() for name in found)
