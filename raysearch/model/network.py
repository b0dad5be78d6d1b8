"""A backbone with LoRA: from a batch to the log-probability of each label."""

from __future__ import annotations

import itertools
import math
import re
import zlib
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from raysearch.errors import UserError, suggest
from raysearch.model.backbone import Backbone
from raysearch.model.decoding import AnswerDecoder
from raysearch.model.deepspeed_private import full_shape
from raysearch.model.examples import Batch
from raysearch.model.transformers_private import checkpoint_gradients

if TYPE_CHECKING:
    from raysearch.config.sections import Lora


_AUDIO = -1  # stands for an audio token among the ids


class Network(nn.Module):
    def __init__(self, backbone: Backbone, weights: bool = True) -> None:
        super().__init__()
        settings = backbone.settings
        self.backbone = backbone
        self.parts = backbone.load(with_encoder=settings.train_encoder, weights=weights)
        self.root = self.parts.root.requires_grad_(False)
        self._add_adapters(settings.lora)
        self.parts.projector.requires_grad_(backbone.trains_projector)
        self.parts.head.requires_grad_(not backbone.writes)
        self.apply_lora(settings.lora)
        self._answer_ids = list[int]()
        if backbone.writes:
            self._decoder = AnswerDecoder(self.parts.decoder)
        self.parts.head.register_forward_hook(self._with_exact_labels)
        if settings.gradient_checkpointing:
            checkpoint_gradients(self)

    def _add_adapters(self, lora: Lora) -> None:
        """`lora.targets` are in the language model, or where there is none, in the encoder."""
        from raysearch.model.peft_private import add_lora  # a linear head loads without PEFT

        backbone, encoder, in_encoder = self.backbone, self.parts.encoder, self.backbone.encoder_targets
        if backbone.writes:
            adapted = self.root.get_submodule(backbone.adapted_module)
            chosen = lora.targets and named_layers(lora.targets, adapted, self.parts.decoder)
            add_lora(adapted, chosen or backbone.lora_targets, lora.r)
        elif lora.targets and encoder is not None:
            in_encoder = named_layers(lora.targets, encoder, encoder, in_encoder)
        if encoder is not None:
            add_lora(encoder, in_encoder, lora.r)

    def apply_lora(self, lora: Lora) -> None:
        """The LoRA settings that leave the shapes alone, so a loaded model can take the next trial's."""
        from raysearch.model.peft_private import set_lora

        self._dropout = lora.dropout
        set_lora(self, lora.dropout, lora.alpha / lora.r)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.root.named_parameters() if weight.requires_grad}

    def statistics(self) -> dict[str, Tensor]:
        """What is fitted to the data before training, and saved with the trained weights."""
        names = [self.backbone.projector_module, *["linear_head"] * self.backbone.starts_from_head]
        return {key: value for name in names for key, value in self.root.get_submodule(name).named_buffers(name)}

    def random_weights(self, seed: int) -> dict[str, Tensor]:
        """A start for every weight that is not pretrained. It depends on the seed and the name alone."""
        weights = {}
        for name, parameter in self.trainable().items():
            if "lora_" in name or not self.backbone.hears_as_published:
                weights[name] = torch.zeros(full_shape(parameter))
                if "lora_B" not in name and weights[name].ndim > 1:
                    mixed = np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1)[0]
                    generator = torch.Generator().manual_seed(int(mixed))
                    nn.init.kaiming_uniform_(weights[name], a=math.sqrt(5), generator=generator)  # as PEFT does
        return weights

    def forward(self, batch: Batch) -> Tensor:
        """[utterances, labels]: the log-probability of each label's token at the answer position."""
        whole = self._features(batch)
        features = [self.backbone.for_the_projector(own) for own in whole]
        if self.backbone.writes:
            shared = self._shared_tokens(batch)
            hidden = self._decoder.answer_states(*self._embed(batch, features, shared), shared)
        else:
            hidden = self._projected(features)
        head, answers = self.parts.head, batch.answer_ids
        self._answer_ids = answers
        if batch.whole_vocabulary and not self.backbone.starts_from_head:  # the head knows only the labels
            logits = head(hidden).float()
            if batch.offsets is not None:
                logits = logits.index_add(1, torch.tensor(answers, device=logits.device), batch.offsets.to(logits))
            return logits.log_softmax(dim=-1)[:, answers]
        if head.weight.shape != full_shape(head.weight):  # sharded weights are whole only inside their module
            logits = head(hidden)[:, answers].float()
        else:
            logits = self._label_logits(hidden)
        if self.backbone.starts_from_head:
            logits = self.root.get_submodule("linear_head")(whole, logits)
        return (logits if batch.offsets is None else logits + batch.offsets.to(logits)).log_softmax(dim=-1)

    def _label_logits(self, hidden: Tensor) -> Tensor:
        """In float32: with the 8 bits of bfloat16, close labels would tie."""
        head, answers = self.parts.head, self._answer_ids
        bias = None if head.bias is None else head.bias[answers].float()
        return nn.functional.linear(hidden.float(), head.weight[answers].float(), bias)

    def _with_exact_labels(self, head: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        """A hook, since under ZeRO stage 3 the head's weights are whole only while it runs."""
        if logits.dtype == torch.float32 or not self._answer_ids:
            return logits
        places = torch.tensor(self._answer_ids, device=logits.device)
        return logits.float().index_copy(-1, places, self._label_logits(inputs[0]))

    def embedded_prompts(self, batch: Batch) -> list[Tensor]:
        """[tokens, width] each, for a caller that runs the decoder itself."""
        embedded, lengths = self._embed(
            batch, [self.backbone.for_the_projector(own) for own in self._features(batch)], 0
        )
        return list(embedded.split(lengths.tolist()))

    def release_decoder(self) -> None:
        """Until the next `forward`, the decoder computes every position."""
        self._decoder.release()

    def _shared_tokens(self, batch: Batch) -> int:
        """How much of the prompts is computed once. Under dropout nothing is: each utterance has its own masks."""
        first = batch.prompts[0].before
        exact = self._decoder.packs and not (self.training and self._dropout)
        return len(first) if exact and all(prompt.before == first for prompt in batch.prompts) else 0

    def _features(self, batch: Batch) -> list[Tensor]:
        return batch.features if self.parts.encoder is None else self.backbone.encode(self.parts.encoder, batch.clips)

    def _projected(self, features: list[Tensor]) -> Tensor:
        """[tokens, width] of all clips' audio."""
        parts = self.parts
        return parts.projector(
            torch.cat(features).to(parts.head.weight.device, next(parts.projector.parameters()).dtype)
        )

    def _embed(self, batch: Batch, features: list[Tensor], shared: int) -> tuple[Tensor, np.ndarray]:
        """[tokens, width]: the `shared` first tokens once, then the rest of each prompt; and those rests' lengths."""
        audio, tokens = self._projected(features), [len(clip) for clip in features]
        parts, device = self.parts, audio.device
        rests = [
            [*prompt.before[shared:], *[_AUDIO] * count, *prompt.after]
            for prompt, count in zip(batch.prompts, tokens, strict=True)
        ]
        ids = torch.tensor([*batch.prompts[0].before[:shared], *itertools.chain(*rests)])
        embedded = parts.decoder.get_input_embeddings()(ids.clamp(min=0).to(device))
        embedded = embedded.index_copy(0, torch.nonzero(ids == _AUDIO)[:, 0].to(device), audio.to(embedded.dtype))
        return embedded, np.array([len(rest) for rest in rests])


# JOINED: The layers that `model.lora.targets` names.


def named_layers(targets: str, adapted: nn.Module, within: nn.Module, possible: str = ".*") -> str:
    """A pattern for the linear layers of `within` whose names in `adapted` end in one of `targets`."""
    linear = {layer for layer in within.modules() if isinstance(layer, nn.Linear | Conv1D)}
    names = [name for name, layer in adapted.named_modules() if layer in linear and re.fullmatch(possible, name)]
    chosen = {end: [name for name in names if f".{name}".endswith(f".{end}")] for end in targets.split(",")}
    for end in (end for end, found in chosen.items() if not found):
        known = {name.rpartition(".")[2] for name in names}
        raise UserError(f"model.lora.targets has {end}, but no layer that can be adapted does. {suggest(end, known)}")
    return "|".join(re.escape(name) for found in chosen.values() for name in found)
