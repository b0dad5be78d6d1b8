"""The `classifier` backbone: any speech encoder and a plain head, laid out as transformers' audio classifiers are."""

from __future__ import annotations

import copy
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor, nn

from raysearch.errors import UserError
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.any_encoder import OnAnyEncoder
from raysearch.model.backbone import HOP, Parts, Prompt, Task
from raysearch.model.portable.speech_features import OUTPUT_SCALE
from raysearch.model.portable_export import save_portable

if TYPE_CHECKING:
    from raysearch.config.sections import Model


HEAD_WIDTH = 256


class Classifier(OnAnyEncoder):
    adapted_module = "encoder"
    writes = False

    def __init__(self, settings: Model) -> None:
        super().__init__(settings, settings.encoder, stretches=0)
        self.window_frames = settings.window_seconds * SAMPLE_RATE // HOP
        self.fixed_frames = self.window_frames if self.is_whisper else None

    @property
    def tokenizer(self) -> Any:
        raise UserError("A classifier has no language model, so it neither reads nor writes.")

    @property
    def window_seconds(self) -> float:
        return super().window_seconds if self.is_whisper else math.inf

    def mel_frames(self, samples: int) -> int:
        return self.window_frames  # transformers' Whisper classifier has no mask, so it hears the padding too

    def encoder_identity(self) -> dict[str, Any]:
        return super().encoder_identity() | ({"window": self.window_frames} if self.is_whisper else {})

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        speech, head = self.speech_modules(HEAD_WIDTH, with_encoder, weights), nn.Linear(HEAD_WIDTH, len(self.labels))
        return Parts(nn.ModuleDict({"head": head, **speech}), speech.get("encoder"), speech["projector"], None, head)

    def prompt(self, question: str, transcript: str | None) -> Prompt:
        return Prompt([], [])

    def written_prompt(self, text: str) -> list[int]:
        return self.text_ids(text)

    def _folded(self, projector: Any) -> dict[str, Tensor]:
        """The standardisation, moved into the weights of the layers' sum and of the linear map."""
        mean, deviation = (own.view(len(self.layers), -1) for own in (projector.mean, projector.deviation))
        mix = torch.ones(1) if projector.mix is None else projector.mix.softmax(dim=0)
        weight, factors = OUTPUT_SCALE * projector.linear.weight, mix * deviation[0, 0] / deviation[:, 0]
        folded = {
            "projector.weight": weight * factors.sum() / deviation[0],
            "projector.bias": OUTPUT_SCALE * projector.linear.bias - weight @ (mix @ (mean / deviation)),
        }
        if projector.mix is not None:
            unused = torch.full((self.layers[-1] + 1,), -1e4)  # a share of exactly 0
            folded["layer_weights"] = unused.index_copy(0, torch.tensor(self.layers), factors.log())
        return folded

    def save_whole(self, parts: Parts, task: Task, folder: Path) -> None:
        """In float32, since the folded weights take the difference of large numbers."""
        if self.starts_from_head:  # transformers' classifiers sum the layers, which the head hears side by side
            save_portable(self, task, folder, dict(parts.root.named_children()), width=HEAD_WIDTH)
            return
        config, extractor, encoder = copy.deepcopy(self.encoder_config), self.feature_extractor, parts.encoder
        assert encoder is not None
        weights = encoder.state_dict()
        config.update({"classifier_proj_size": HEAD_WIDTH, "use_weighted_layer_sum": len(self.layers) > 1})
        config.id2label, config.label2id = dict(enumerate(task.labels)), {own: n for n, own in enumerate(task.labels)}
        if self.is_whisper:
            config.max_source_positions = self.window_frames // 2
            weights["embed_positions.weight"] = weights["embed_positions.weight"][: config.max_source_positions]
            extractor = type(extractor)(extractor.feature_size, chunk_length=self.settings.window_seconds)
        whole = transformers.AutoModelForAudioClassification.from_config(config, dtype=torch.float32)
        inside = "encoder" if self.is_whisper else whole.base_model_prefix
        named = {f"{inside}.{name}": value for name, value in weights.items()} | self._folded(parts.projector)
        whole.load_state_dict(named | parts.head.state_dict(prefix="classifier."))
        whole.save_pretrained(folder)
        extractor.save_pretrained(folder)
