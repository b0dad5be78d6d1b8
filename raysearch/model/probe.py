"""The `probe` backbone: a linear map on the pooled features of a frozen encoder. `raysearch.probes` fits it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor, nn

from raysearch.errors import UserError
from raysearch.model.any_encoder import OnAnyEncoder
from raysearch.model.backbone import Backbone, Parts, Prompt, Task
from raysearch.model.portable.speech_features import LinearProbe
from raysearch.model.portable_export import save_portable
from raysearch.model.words import words_width

if TYPE_CHECKING:
    from raysearch.config.sections import Model
    from raysearch.model.examples import Batch


class Probe(Backbone):
    """A linear probe. It borrows its encoder from another backbone, and so shares that one's cached features."""

    adapted_module = "encoder"
    encoder_module = "encoder"
    hears_as_published = False
    writes = False

    def __init__(self, settings: Model, source: Backbone) -> None:
        super().__init__(settings, source.encoder_name, source.lm_name if settings.reads_words else source.encoder_name)
        self._source = source
        self.keeps_spread = source.keeps_spread

    @property
    def reads_words(self) -> bool:
        return self.settings.reads_words

    def check(self) -> None:
        words_width(self)

    @property
    def encoding(self) -> Backbone:
        return self._source

    @property
    def window_seconds(self) -> float:
        return self._source.window_seconds

    @property
    def feature_width(self) -> int:
        return self._source.feature_width

    @property
    def tokenizer(self) -> Any:
        raise UserError("A probe answers no questions, so it has no prompt.")

    def encoder_identity(self) -> dict[str, Any]:
        return self._source.encoder_identity()

    def load_encoder(self) -> nn.Module:
        return self._source.load_encoder()

    def encode(self, encoder: Any, clips: Sequence[np.ndarray]) -> list[Tensor]:
        return self._source.encode(encoder, clips)

    def audio_tokens(self, samples: int) -> int:
        return self._source.audio_tokens(samples)

    def prompt(self, question: str, transcript: str | None) -> Prompt:
        return Prompt([], [])

    def written_prompt(self, text: str) -> list[int]:
        return self.text_ids(text)

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        linear_head: Any = LinearProbe(self.feature_width, len(self.labels), self.keeps_spread, words_width(self))
        root = nn.ModuleDict({"linear_head": linear_head})
        if with_encoder:
            root["encoder"] = self.load_encoder()
        return Parts(root, root["encoder"] if with_encoder else None, nn.Identity(), None, linear_head)

    def load_whole(self) -> Parts:
        if not isinstance(self._source, OnAnyEncoder) or not self.keeps_spread:
            name = self._source.settings.backbone
            raise UserError(f"A probe on the encoder of {name} has no whole form. Export it without --merge.")
        return super().load_whole()

    def save_whole(self, parts: Parts, task: Task, folder: Path) -> None:
        assert isinstance(self._source, OnAnyEncoder)
        self._source.window_lengths = self.window_lengths
        save_portable(self._source, task, folder, dict(parts.root.named_children()))


class ProbeNetwork(nn.Module):
    """The part of `Network` that scoring uses, for a probe. It needs no language model or PEFT, which load slowly."""

    def __init__(self, backbone: Probe) -> None:
        super().__init__()
        self.linear_head = backbone.load(with_encoder=False).head

    def trainable(self) -> dict[str, nn.Parameter]:
        return {}

    def statistics(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    def forward(self, batch: Batch) -> Tensor:
        return self.linear_head(batch.features, words=batch.words).log_softmax(dim=-1)
