"""A backbone with LoRA: from a batch to the log-probability of each label."""

import functools
import math
import zlib

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers import GradientCheckpointingLayer

from raysearch.config.sections import Lora
from raysearch.model.backbone import Backbone
from raysearch.model.composed import Projector
from raysearch.model.encoding import encode_clips
from raysearch.model.examples import Batch

ENCODER_TARGETS = r"layers\.\d+\.(self_attn\.(q|k|v|out)_proj|fc1|fc2)"


def full_shape(parameter: Tensor) -> torch.Size:
    """ZeRO stage 3 empties a parameter and keeps its shape beside it."""
    return torch.Size(getattr(parameter, "ds_shape", parameter.shape))


class _AnswerPositionsOnly:
    """Runs the last layer's feed-forward block at the answer positions alone.

    No later layer reads its other outputs, and with few layers they are a third of all the arithmetic.
    """

    def __init__(self, decoder: nn.Module) -> None:
        self.where: tuple[Tensor, Tensor] | None = None  # row and position of each answer
        self._shape = torch.Size()
        block = getattr(getattr(decoder, "layers", [None])[-1], "mlp", None)
        if block is not None and hasattr(block, "down_proj"):  # a plain block, which treats each position alone
            block.register_forward_pre_hook(self._narrow)
            block.register_forward_hook(self._widen)

    def _narrow(self, block: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
        self._shape = inputs[0].shape
        return None if self.where is None else (inputs[0][self.where],)

    def _widen(self, block: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return output if self.where is None else output.new_zeros(self._shape).index_put(self.where, output)


class Network(nn.Module):
    def __init__(self, backbone: Backbone, weights: bool = True) -> None:
        super().__init__()
        settings = backbone.settings
        self.backbone = backbone
        self.parts = backbone.load(with_encoder=settings.train_encoder, weights=weights)
        self.root = self.parts.root.requires_grad_(False)

        def adapt(module: nn.Module, targets: str) -> None:
            # Any dropout above 0 makes PEFT build the module whose rate `apply_lora` sets.
            config = LoraConfig(r=settings.lora.r, lora_dropout=0.5, target_modules=targets)
            inject_adapter_in_model(config, module)

        adapt(self.root.get_submodule(backbone.adapted_module), backbone.lora_targets)
        if self.parts.encoder is not None:
            adapt(self.parts.encoder, ENCODER_TARGETS)
        self.parts.projector.requires_grad_(backbone.trains_projector)
        self.apply_lora(settings.lora)
        self._answers = _AnswerPositionsOnly(self.parts.decoder)
        if settings.gradient_checkpointing:
            recompute = functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
            for layer in self.modules():
                if isinstance(layer, GradientCheckpointingLayer):
                    layer.gradient_checkpointing, layer._gradient_checkpointing_func = True, recompute

    def apply_lora(self, lora: Lora) -> None:
        """The LoRA settings that leave the shapes alone, so a loaded model can take the next trial's."""
        for layer in self.modules():
            if isinstance(layer, LoraLayer):
                layer.lora_dropout["default"].p = lora.dropout
                layer.scaling["default"] = lora.alpha / lora.r

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.root.named_parameters() if weight.requires_grad}

    def statistics(self) -> dict[str, Tensor]:
        """The projector's buffers, which are saved with the trained weights."""
        return dict(self.parts.projector.named_buffers(self.backbone.projector_module))

    def random_weights(self, seed: int) -> dict[str, Tensor]:
        """A start for every weight that is not pretrained. It depends on the seed and the name alone."""
        weights = {}
        for name, parameter in self.trainable().items():
            if "lora_" in name or isinstance(self.parts.projector, Projector):
                weights[name] = torch.zeros(full_shape(parameter))
                if "lora_B" not in name and not name.endswith("bias"):
                    mixed = np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1)[0]
                    generator = torch.Generator().manual_seed(int(mixed))
                    nn.init.kaiming_uniform_(weights[name], a=math.sqrt(5), generator=generator)  # as PEFT does
        return weights

    def forward(self, batch: Batch) -> Tensor:
        """[utterances, labels]: the log-probability of each label's token at the answer position."""
        hidden = self._answer_states(batch)
        head = self.parts.head
        if batch.whole_vocabulary:
            return head(hidden).float().log_softmax(dim=-1)[:, batch.answer_ids]
        if head.weight.shape != full_shape(head.weight):  # sharded weights are whole only inside their module
            return head(hidden)[:, batch.answer_ids].float().log_softmax(dim=-1)
        bias = None if head.bias is None else head.bias[batch.answer_ids]
        return nn.functional.linear(hidden, head.weight[batch.answer_ids], bias).float().log_softmax(dim=-1)

    def embedded_prompts(self, batch: Batch) -> list[Tensor]:
        """[tokens, width] each, for a caller that runs the decoder itself."""
        embedded, lengths = self._embed(batch)
        return [row[:length] for row, length in zip(embedded, lengths, strict=True)]

    def release_decoder(self) -> None:
        """Until the next `forward`, the decoder computes every position."""
        self._answers.where = None

    def _answer_states(self, batch: Batch) -> Tensor:
        embedded, lengths = self._embed(batch)
        where = (torch.arange(len(lengths)).to(embedded.device), torch.from_numpy(lengths - 1).to(embedded.device))
        self._answers.where = where
        return self.parts.decoder(inputs_embeds=embedded, use_cache=False).last_hidden_state[where]

    def _embed(self, batch: Batch) -> tuple[Tensor, np.ndarray]:
        parts = self.parts
        device = parts.head.weight.device
        features = batch.features if parts.encoder is None else encode_clips(self.backbone, parts.encoder, batch.clips)
        width = next(parts.projector.parameters()).dtype
        audio = parts.projector(torch.cat(features).to(device, width))

        # Padding goes on the right, where causal attention never looks, so no mask is needed.
        sizes = np.array([(len(p.before), len(f), len(p.after)) for p, f in zip(batch.prompts, features, strict=True)])
        lengths = sizes.sum(axis=1)
        ids = np.zeros((len(sizes), lengths.max()), dtype=np.int64)
        is_audio = np.zeros(ids.shape, dtype=bool)
        for row, (prompt, (before, tokens, _)) in enumerate(zip(batch.prompts, sizes, strict=True)):
            ids[row, :before] = prompt.before
            is_audio[row, before : before + tokens] = True
            ids[row, before + tokens : lengths[row]] = prompt.after
        embedded = parts.decoder.get_input_embeddings()(torch.from_numpy(ids).to(device))
        embedded = embedded.masked_scatter(torch.from_numpy(is_audio).to(device)[..., None], audio.to(embedded.dtype))
        return embedded, lengths
