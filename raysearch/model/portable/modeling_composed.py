"""An audio classifier of transformers: a speech encoder, and then a linear probe, a trained model, or their sum.

The trained model is a projector, a language model if there is one, and the labels' rows of a last layer.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput

from .speech_features import LinearProbe, Projector, empty_encoder, pooled, waveform_layers, whisper_layers


class ComposedConfig(transformers.PreTrainedConfig):
    model_type = "raysearch_composed"

    speech: dict[str, Any] | None = None  # the encoder's configuration
    lm: dict[str, Any] | None = None
    layers: list[int] | None = None  # of the encoder
    audio_tokens: int = 3
    prompt_ids: list[int] | None = None  # what follows the audio
    width: int | None = None  # of the projector's output, where no language model sets it
    window_frames: int | None = None  # the frames of every clip, if Whisper attends to the padding too
    linear_head: bool = False  # whether there is a linear probe
    window_lengths: list[float] | None = None  # of the training clips, in seconds: the typical one and the longest


class ComposedForAudioClassification(transformers.PreTrainedModel):
    config_class = ComposedConfig
    lm: Any
    projector: Any
    linear_head: Any

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        speech = transformers.AutoConfig.for_model(**config.speech)
        width = config.width
        self.encoder = empty_encoder(speech)
        self.lm = None
        self.projector = None
        self.linear_head = None
        if config.lm:
            lm = transformers.AutoConfig.for_model(**config.lm)
            # Use the dtype that the whole model is loaded in, and not the one that this part was published in.
            self.lm = transformers.AutoModel.from_config(lm, dtype=torch.get_default_dtype())
            width = self.lm.get_input_embeddings().embedding_dim
        if width:
            self.projector = Projector(speech.hidden_size, width, len(config.layers))
            self.head = nn.Linear(lm.hidden_size if config.lm else width, config.num_labels)
        if config.linear_head:
            self.linear_head = LinearProbe(speech.hidden_size * len(config.layers), config.num_labels, spread=True)
        self.post_init()

    def forward(
        self,
        input_features: Tensor | None = None,
        input_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        prompt_ids: Sequence[Sequence[int]] | None = None,
    ) -> SequenceClassifierOutput:
        """Classify what the feature extractor returned. `prompt_ids`, one list a clip, may hold a transcript.

        A clip that is longer than the training clips is cut into equal windows, whose probabilities are averaged.
        """
        inputs = input_values if input_features is None else input_features
        if inputs is None or attention_mask is None:
            raise ValueError("Give all that the feature extractor returns, with its attention_mask.")
        hop = attention_mask.shape[1] // inputs.shape[-1]  # Whisper's mask may count samples, or frames
        lengths = attention_mask[:, ::hop].sum(dim=1).tolist()
        prompts = prompt_ids or [self.config.prompt_ids] * len(inputs)
        logits = []
        for clip, length, prompt in zip(inputs, lengths, prompts, strict=True):
            windows = torch.stack([self._logits(*window, prompt) for window in self._windows(clip, length)])
            logits.append(windows[0] if len(windows) == 1 else windows.softmax(dim=-1).mean(dim=0).log())
        return SequenceClassifierOutput(logits=torch.stack(logits))

    def _windows(self, clip: Tensor, length: int) -> list[tuple[Tensor, int]]:
        """Return each window's input and length. Whisper's input has 100 frames a second, and others have samples."""
        config = self.config
        seconds = length / (100 if config.speech["model_type"] == "whisper" else 16_000)
        if config.window_frames or not config.window_lengths or seconds <= config.window_lengths[1]:
            return [(clip, config.window_frames or length)]
        typical, longest = config.window_lengths
        count = max(round(seconds / typical), math.ceil(seconds / longest))
        return [(window, window.shape[-1]) for window in clip[..., :length].tensor_split(count, dim=-1)]

    def _logits(self, window: Tensor, length: int, prompt: Sequence[int]) -> Tensor:
        config = self.config
        if config.speech["model_type"] == "whisper":
            (states,) = whisper_layers(self.encoder, window[None], [length], config.layers)
        else:
            states = waveform_layers(self.encoder, window[:length], config.layers)
        features = pooled(states, config.audio_tokens, config.linear_head)
        trained = None if self.projector is None else self.head(self._answer(features, prompt))[None]
        logits: Any = self.linear_head([features], trained) if config.linear_head else trained
        return logits[0]

    def _answer(self, features: Tensor, ids: Sequence[int]) -> Tensor:
        """Return the hidden state from which the trained head reads the label."""
        audio = self.projector(features[: self.config.audio_tokens + 1]).to(self.head.weight.dtype)
        if self.lm is None:
            return audio[0]
        prompt = torch.cat([audio, self.lm.get_input_embeddings()(torch.tensor(ids, device=audio.device))])
        return self.lm(inputs_embeds=prompt[None], use_cache=False).last_hidden_state[0, -1]
