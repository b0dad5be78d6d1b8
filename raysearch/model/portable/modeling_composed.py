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
from .word_features import line_ids, pooled_words, shortened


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
    # If the probe reads transcripts: its frozen language model's configuration as `lm`, its `layers`, the `max_tokens`
    # of a transcript, and the `question` that a trained language model is asked after it.
    words: dict[str, Any] | None = None


class ComposedForAudioClassification(transformers.PreTrainedModel):
    config_class = ComposedConfig
    lm: Any
    projector: Any
    linear_head: Any
    words_lm: Any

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
        words_width = 0
        if config.words:
            words_lm = transformers.AutoConfig.for_model(**config.words["lm"])
            self.words_lm = transformers.AutoModel.from_config(words_lm, dtype=torch.get_default_dtype())
            words_width = 2 * len(config.words["layers"]) * words_lm.hidden_size
        if config.linear_head:
            speech_width = speech.hidden_size * len(config.layers)
            self.linear_head = LinearProbe(speech_width, config.num_labels, spread=True, words_width=words_width)
        self.post_init()

    def forward(
        self,
        input_features: Tensor | None = None,
        input_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        prompt_ids: Sequence[Sequence[int]] | None = None,
        transcripts: Sequence[str] | None = None,
        tokenizer: Any = None,
    ) -> SequenceClassifierOutput:
        """Classify what the feature extractor returned. `prompt_ids`, one list a clip, may hold a transcript.

        A model that reads words needs one of `transcripts` for each clip, and the `tokenizer` of its folder.
        A clip that is longer than the training clips is cut into equal windows, whose probabilities are averaged.
        """
        inputs = input_values if input_features is None else input_features
        if inputs is None or attention_mask is None:
            raise ValueError("Give all that the feature extractor returns, with its attention_mask.")
        hop = attention_mask.shape[1] // inputs.shape[-1]  # Whisper's mask may count samples, or frames
        lengths = attention_mask[:, ::hop].sum(dim=1).tolist()
        prompts = list(prompt_ids or [self.config.prompt_ids] * len(inputs))
        if self.config.words and (tokenizer is None or not transcripts or len(transcripts) != len(inputs)):
            raise ValueError("This model reads words. Give `transcripts`, one for each clip, and its `tokenizer`.")
        logits = []
        for row, (clip, length) in enumerate(zip(inputs, lengths, strict=True)):
            prompt = prompts[row]
            words = None
            if self.config.words and transcripts:
                prompt, words = self._read(transcripts[row], tokenizer)
            windows = torch.stack([self._logits(*window, prompt, words) for window in self._windows(clip, length)])
            logits.append(windows[0] if len(windows) == 1 else windows.softmax(dim=-1).mean(dim=0).log())
        return SequenceClassifierOutput(logits=torch.stack(logits))

    def _read(self, transcript: str, tokenizer: Any) -> tuple[list[int], Tensor]:
        """Return the prompt of a trained language model, and the features [1, width] that the probe reads."""
        settings = self.config.words
        text = shortened(tokenizer, " ".join(transcript.split()), settings["max_tokens"])
        features = pooled_words(self.words_lm, [line_ids(tokenizer, text)], settings["layers"])
        prompt = line_ids(tokenizer, text, settings["question"]) if text else self.config.prompt_ids
        return prompt, features.flatten(1)

    def _windows(self, clip: Tensor, length: int) -> list[tuple[Tensor, int]]:
        """Return each window's input and length. Whisper's input has 100 frames a second, and others have samples."""
        config = self.config
        seconds = length / (100 if config.speech["model_type"] == "whisper" else 16_000)
        if config.window_frames or not config.window_lengths or seconds <= config.window_lengths[1]:
            return [(clip, config.window_frames or length)]
        typical, longest = config.window_lengths
        count = max(round(seconds / typical), math.ceil(seconds / longest))
        return [(window, window.shape[-1]) for window in clip[..., :length].tensor_split(count, dim=-1)]

    def _logits(self, window: Tensor, length: int, prompt: Sequence[int], words: Tensor | None) -> Tensor:
        config = self.config
        if config.speech["model_type"] == "whisper":
            (states,) = whisper_layers(self.encoder, window[None], [length], config.layers)
        else:
            states = waveform_layers(self.encoder, window[:length], config.layers)
        features = pooled(states, config.audio_tokens, config.linear_head)
        trained = None if self.projector is None else self.head(self._answer(features, prompt))[None]
        logits: Any = self.linear_head([features], trained, words) if config.linear_head else trained
        return logits[0]

    def _answer(self, features: Tensor, ids: Sequence[int]) -> Tensor:
        """Return the hidden state from which the trained head reads the label."""
        audio = self.projector(features[: self.config.audio_tokens + 1]).to(self.head.weight.dtype)
        if self.lm is None:
            return audio[0]
        prompt = torch.cat([audio, self.lm.get_input_embeddings()(torch.tensor(ids, device=audio.device))])
        return self.lm(inputs_embeds=prompt[None], use_cache=False).last_hidden_state[0, -1]
