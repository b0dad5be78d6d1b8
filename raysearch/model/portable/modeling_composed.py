"""An audio classifier of transformers: a speech encoder, and then a linear head, a trained model, or their sum.

The trained model is a projector, a language model if there is one, and the labels' rows of a last layer.
"""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput

from .speech_features import LinearHead, Projector, empty_encoder, pooled, waveform_layers, whisper_layers


class ComposedConfig(transformers.PreTrainedConfig):
    model_type = "raysearch_composed"

    speech: dict[str, Any] | None = None  # the encoder's configuration
    lm: dict[str, Any] | None = None
    layers: list[int] | None = None  # of the encoder
    audio_tokens: int = 3
    prompt_ids: list[int] | None = None  # what follows the audio
    width: int | None = None  # of the projector's output, where no language model sets it
    window_frames: int | None = None  # that Whisper hears of every clip, if it hears the padding too
    linear_head: bool = False


class ComposedForAudioClassification(transformers.PreTrainedModel):
    config_class = ComposedConfig
    lm: Any
    projector: Any
    linear_head: Any

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        speech, width = transformers.AutoConfig.for_model(**config.speech), config.width
        self.encoder, self.lm, self.projector, self.linear_head = empty_encoder(speech), None, None, None
        if config.lm:
            lm = transformers.AutoConfig.for_model(**config.lm)
            # The type that the whole is loaded in, and not the one that this part was published in.
            self.lm = transformers.AutoModel.from_config(lm, dtype=torch.get_default_dtype())
            width = self.lm.get_input_embeddings().embedding_dim
        if width:
            self.projector = Projector(speech.hidden_size, width, len(config.layers))
            self.head = nn.Linear(lm.hidden_size if config.lm else width, config.num_labels)
        if config.linear_head:
            self.linear_head = LinearHead(speech.hidden_size * len(config.layers), config.num_labels, spread=True)
        self.post_init()

    def forward(
        self,
        input_features: Tensor | None = None,
        input_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        prompt_ids: Sequence[Sequence[int]] | None = None,
    ) -> SequenceClassifierOutput:
        """From what the feature extractor gives. `prompt_ids`, one list for each clip, may hold a transcript."""
        inputs, config = input_values if input_features is None else input_features, self.config
        if inputs is None or attention_mask is None:
            raise ValueError("Give all that the feature extractor returns, with its attention_mask.")
        hop = attention_mask.shape[1] // inputs.shape[-1]  # Whisper's mask may count samples, or frames
        lengths = [config.window_frames or own for own in attention_mask[:, ::hop].sum(dim=1).tolist()]
        if config.speech["model_type"] == "whisper":
            clips = whisper_layers(self.encoder, inputs, lengths, config.layers)
        else:
            clips = [waveform_layers(self.encoder, x[:n], config.layers) for x, n in zip(inputs, lengths, strict=True)]
        features, logits = [pooled(clip, config.audio_tokens, config.linear_head) for clip in clips], None
        if self.projector is not None:
            prompts = prompt_ids or [config.prompt_ids] * len(clips)
            logits = self.head(torch.stack([self._answer(*pair) for pair in zip(features, prompts, strict=True)]))
        return SequenceClassifierOutput(logits=self.linear_head(features, logits) if config.linear_head else logits)

    def _answer(self, features: Tensor, ids: Sequence[int]) -> Tensor:
        audio = self.projector(features[: self.config.audio_tokens + 1]).to(self.head.weight.dtype)
        if self.lm is None:
            return audio[0]
        prompt = torch.cat([audio, self.lm.get_input_embeddings()(torch.tensor(ids, device=audio.device))])
        return self.lm(inputs_embeds=prompt[None], use_cache=False).last_hidden_state[0, -1]
