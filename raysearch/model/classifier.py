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
        super().__init__(settings, settings.encoder, time_bins=0)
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
        identity = super().encoder_identity()
        if self.is_whisper:
            identity["window"] = self.window_frames
        return identity

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        speech = self.speech_modules(HEAD_WIDTH, with_encoder, weights)
        head = nn.Linear(HEAD_WIDTH, len(self.labels))
        return Parts(nn.ModuleDict({"head": head, **speech}), speech.get("encoder"), speech["projector"], None, head)

    def prompt(self, question: str, transcript: str | None) -> Prompt:
        return Prompt([], [])

    def written_prompt(self, text: str) -> list[int]:
        return self.text_ids(text)

    def _folded(self, projector: Any) -> dict[str, Tensor]:
        """Return the projector's weights as transformers' classifier names them, with the standardisation folded in."""
        mean = projector.mean.view(len(self.layers), -1)
        deviation = projector.deviation.view(len(self.layers), -1)
        mix = torch.ones(1) if projector.mix is None else projector.mix.softmax(dim=0)
        weight = OUTPUT_SCALE * projector.linear.weight
        factors = mix * deviation[0, 0] / deviation[:, 0]  # of each layer in the weighted sum
        folded = {
            "projector.weight": weight * factors.sum() / deviation[0],
            "projector.bias": OUTPUT_SCALE * projector.linear.bias - weight @ (mix @ (mean / deviation)),
        }
        if projector.mix is not None:
            unused = torch.full((self.layers[-1] + 1,), -1e4)  # the softmax makes this a share of exactly 0
            folded["layer_weights"] = unused.index_copy(0, torch.tensor(self.layers), factors.log())
        return folded

    def save_whole(self, parts: Parts, task: Task, folder: Path) -> None:
        """Save the model in float32, since the folded weights take the difference of large numbers."""
        if self.starts_from_head:  # transformers' classifiers sum the layers, but a probe takes them side by side
            save_portable(self, task, folder, dict(parts.root.named_children()), width=HEAD_WIDTH)
            return
        config = copy.deepcopy(self.encoder_config)
        extractor = self.feature_extractor
        encoder = parts.encoder
        assert encoder is not None
        weights = encoder.state_dict()
        config.update({"classifier_proj_size": HEAD_WIDTH, "use_weighted_layer_sum": len(self.layers) > 1})
        config.id2label = dict(enumerate(task.labels))
        config.label2id = {label: index for index, label in enumerate(task.labels)}
        if self.is_whisper:
            config.max_source_positions = self.window_frames // 2
            weights["embed_positions.weight"] = weights["embed_positions.weight"][: config.max_source_positions]
            extractor = type(extractor)(extractor.feature_size, chunk_length=self.settings.window_seconds)
        model = transformers.AutoModelForAudioClassification.from_config(config, dtype=torch.float32)
        prefix = "encoder" if self.is_whisper else model.base_model_prefix
        state = {f"{prefix}.{name}": value for name, value in weights.items()}
        state |= self._folded(parts.projector)
        state |= parts.head.state_dict(prefix="classifier.")
        model.load_state_dict(state)
        model.save_pretrained(folder)
        extractor.save_pretrained(folder)
