"""A speech encoder, a projector and a language model, as one audio classifier of transformers."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput

from .speech_features import Projector, empty_encoder, pooled, waveform_layers, whisper_layers


class ComposedConfig(transformers.PreTrainedConfig):
    model_type = "raysearch_composed"

    speech: dict[str, Any] | None = None  # the encoder's configuration
    lm: dict[str, Any] | None = None
    layers: list[int] | None = None  # of the encoder
    audio_tokens: int = 3
    prompt_ids: list[int] | None = None  # what follows the audio


class ComposedForAudioClassification(transformers.PreTrainedModel):
    config_class = ComposedConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        speech, lm = (transformers.AutoConfig.for_model(**own) for own in (config.speech, config.lm))
        self.encoder = empty_encoder(speech)
        # The type that the whole is loaded in, and not the one that this part was published in.
        self.lm = transformers.AutoModel.from_config(lm, dtype=torch.get_default_dtype())
        self.projector = Projector(speech.hidden_size, self.lm.get_input_embeddings().embedding_dim, len(config.layers))
        self.head = nn.Linear(lm.hidden_size, config.num_labels)  # the labels' rows of the language model's head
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
        lengths = attention_mask[:, ::hop].sum(dim=1).tolist()
        if config.speech["model_type"] == "whisper":
            clips = whisper_layers(self.encoder, inputs, lengths, config.layers)
        else:
            clips = [waveform_layers(self.encoder, x[:n], config.layers) for x, n in zip(inputs, lengths, strict=True)]
        answers = []
        for clip, ids in zip(clips, prompt_ids or [config.prompt_ids] * len(clips), strict=True):
            text = self.lm.get_input_embeddings()(torch.tensor(ids, device=clip.device))
            prompt = torch.cat([self.projector(pooled(clip, config.audio_tokens)).to(text.dtype), text])
            answers.append(self.lm(inputs_embeds=prompt[None], use_cache=False).last_hidden_state[0, -1])
        return SequenceClassifierOutput(logits=self.head(torch.stack(answers)))
