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


_AUDIO = -1  # the placeholder of an audio token among the ids


class Network(nn.Module):
    """The module that an engine trains. All weights are frozen but LoRA's, and those of a trained projector or head."""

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
        self._recomputed_share = 0.0
        self.recompute(1.0 if settings.gradient_checkpointing else 0.0)

    @property
    def packs(self) -> bool:
        """Whether a micro-batch's prompts are packed, with no padding."""
        return self.backbone.writes and self._decoder.packs

    def recompute(self, share: float) -> None:
        """Have that share of the layers compute their activations again in the backward pass, and not keep them."""
        if share != self._recomputed_share:
            checkpoint_gradients(self, share)
            self._recomputed_share = share

    def _add_adapters(self, lora: Lora) -> None:
        """Add LoRA. `lora.targets` names layers of the language model, or of the encoder if there is no such model."""
        from raysearch.model.peft_private import add_lora  # imported here, so that a probe loads without PEFT

        backbone = self.backbone
        encoder = self.parts.encoder
        encoder_targets = backbone.encoder_targets
        if backbone.writes:
            adapted = self.root.get_submodule(backbone.adapted_module)
            targets = backbone.lora_targets
            if lora.targets:
                targets = named_layers(lora.targets, adapted, self.parts.decoder)
            add_lora(adapted, targets, lora.r)
        elif lora.targets and encoder is not None:
            encoder_targets = named_layers(lora.targets, encoder, encoder, encoder_targets)
        if encoder is not None:
            add_lora(encoder, encoder_targets, lora.r)

    def apply_lora(self, lora: Lora) -> None:
        """Set LoRA's dropout and scaling. They change no shape, so a loaded model can take those of the next trial."""
        from raysearch.model.peft_private import set_lora

        self._dropout = lora.dropout
        set_lora(self, lora.dropout, lora.alpha / lora.r)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.root.named_parameters() if weight.requires_grad}

    def statistics(self) -> dict[str, Tensor]:
        """Return the buffers that are fitted to the data before training, and saved with the trained weights."""
        module_names = [self.backbone.projector_module]
        if self.backbone.starts_from_head:
            module_names.append("linear_head")
        buffers: dict[str, Tensor] = {}
        for name in module_names:
            buffers.update(self.root.get_submodule(name).named_buffers(name))
        return buffers

    def random_weights(self, seed: int) -> dict[str, Tensor]:
        """Return a first value for each weight that is not pretrained. It depends only on the seed and the name."""
        weights = {}
        for name, parameter in self.trainable().items():
            if "lora_" in name or not self.backbone.hears_as_published:
                weights[name] = torch.zeros(full_shape(parameter))
                if "lora_B" not in name and weights[name].ndim > 1:
                    weight_seed = np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1)[0]
                    generator = torch.Generator().manual_seed(int(weight_seed))
                    nn.init.kaiming_uniform_(weights[name], a=math.sqrt(5), generator=generator)  # as PEFT does
        return weights

    def forward(self, batch: Batch) -> Tensor:
        """Return the log-probability [utterances, labels] of each label's token at the answer position."""
        all_features = self._features(batch)
        features = [self.backbone.for_the_projector(clip_features) for clip_features in all_features]
        if self.backbone.writes:
            shared = self._shared_tokens(batch)
            embedded, lengths = self._embed(batch, features, shared)
            hidden = self._decoder.answer_states(embedded, lengths, shared)
        else:
            hidden = self._projected(features)
        head = self.parts.head
        answers = batch.answer_ids
        self._answer_ids = answers
        if batch.whole_vocabulary and not self.backbone.starts_from_head:  # a probe knows only the labels
            logits = head(hidden).float()
            if batch.offsets is not None:
                logits = logits.index_add(1, torch.tensor(answers, device=logits.device), batch.offsets.to(logits))
            return logits.log_softmax(dim=-1)[:, answers]
        if head.weight.shape != full_shape(head.weight):  # sharded weights are whole only inside their module
            logits = head(hidden)[:, answers].float()
        else:
            logits = self._label_logits(hidden)
        if self.backbone.starts_from_head:
            logits = self.root.get_submodule("linear_head")(all_features, logits, batch.words)
        if batch.offsets is not None:
            logits = logits + batch.offsets.to(logits)
        return logits.log_softmax(dim=-1)

    def _label_logits(self, hidden: Tensor) -> Tensor:
        """Return the labels' logits in float32. With the 8 bits of bfloat16, close labels would tie."""
        head = self.parts.head
        answers = self._answer_ids
        bias = None if head.bias is None else head.bias[answers].float()
        return nn.functional.linear(hidden.float(), head.weight[answers].float(), bias)

    def _with_exact_labels(self, head: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        """Replace the labels' logits in the head's output with those in float32.

        This is a hook, since under ZeRO stage 3 the head's weights are whole only while it runs.
        """
        if logits.dtype == torch.float32 or not self._answer_ids:
            return logits
        places = torch.tensor(self._answer_ids, device=logits.device)
        return logits.float().index_copy(-1, places, self._label_logits(inputs[0]))

    def embedded_prompts(self, batch: Batch) -> list[Tensor]:
        """Return each prompt's embeddings [tokens, width], for a caller that runs the decoder itself."""
        features = [self.backbone.for_the_projector(clip_features) for clip_features in self._features(batch)]
        embedded, lengths = self._embed(batch, features, shared=0)
        return list(embedded.split(lengths.tolist()))

    def release_decoder(self) -> None:
        """Make the decoder compute every position, until the next call of `forward`."""
        self._decoder.release()

    def _shared_tokens(self, batch: Batch) -> int:
        """Return the length of the prompts' common prefix, if it can be computed once for all of them, or else 0."""
        if not self._decoder.packs or self._decoder.one_call:
            return 0
        if self.training and self._dropout:  # each utterance has its own dropout masks
            return 0
        prefix = batch.prompts[0].before
        return len(prefix) if all(prompt.before == prefix for prompt in batch.prompts) else 0

    def _features(self, batch: Batch) -> list[Tensor]:
        return batch.features if self.parts.encoder is None else self.backbone.encode(self.parts.encoder, batch.clips)

    def _projected(self, features: list[Tensor]) -> Tensor:
        """Return the audio tokens [tokens, width] of all clips, one clip after another."""
        projector = self.parts.projector
        dtype = next(projector.parameters()).dtype
        return projector(torch.cat(features).to(self.parts.head.weight.device, dtype))

    def _embed(self, batch: Batch, features: list[Tensor], shared: int) -> tuple[Tensor, np.ndarray]:
        """Embed the prompts, with the audio in them, as one tensor [tokens, width].

        The `shared` first tokens come once, and then the rest of each prompt. The rests' lengths are returned too.
        """
        audio = self._projected(features)
        device = audio.device
        rests = []
        for prompt, clip_features in zip(batch.prompts, features, strict=True):
            placeholders = [_AUDIO] * len(clip_features)
            rests.append([*prompt.before[shared:], *placeholders, *prompt.after])
        ids = torch.tensor([*batch.prompts[0].before[:shared], *itertools.chain(*rests)])
        embedded = self.parts.decoder.get_input_embeddings()(ids.clamp(min=0).to(device))
        audio_places = torch.nonzero(ids == _AUDIO)[:, 0].to(device)
        embedded = embedded.index_copy(0, audio_places, audio.to(embedded.dtype))
        return embedded, np.array([len(rest) for rest in rests])


def named_layers(targets: str, adapted: nn.Module, within: nn.Module, possible: str = ".*") -> str:
    """Turn `model.lora.targets`, a list of endings separated by commas, into a pattern for PEFT.

    The pattern matches each linear layer of `within` whose name in `adapted` has one of the endings and matches
    `possible`. Raises `UserError` for an ending that no such layer has.
    """
    linear = {layer for layer in within.modules() if isinstance(layer, nn.Linear | Conv1D)}
    names = [name for name, layer in adapted.named_modules() if layer in linear and re.fullmatch(possible, name)]
    chosen = []
    for ending in dict.fromkeys(targets.split(",")):
        matching = [name for name in names if f".{name}".endswith(f".{ending}")]
        if not matching:
            known = {name.rpartition(".")[2] for name in names}
            raise UserError(
                f"model.lora.targets has {ending}, but no layer that can be adapted does. {suggest(ending, known)}"
            )
        chosen += matching
    return "|".join(re.escape(name) for name in chosen)
