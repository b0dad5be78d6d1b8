"""The `qwen2-audio` and `voxtral` backbones, through transformers' own classes and chat templates."""

from __future__ import annotations

import base64
import copy
import functools
import itertools
import shutil
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import transformers
from torch import Tensor, nn

from raysearch.features.samples import SAMPLE_RATE, wav_bytes
from raysearch.model.backbone import WINDOW_FRAMES, Backbone, Parts, Prompt
from raysearch.model.four_bits import in_four_bits
from raysearch.model.loading import load_config, load_part, load_weights
from raysearch.model.portable.speech_features import whisper_states

if TYPE_CHECKING:
    from raysearch.config.sections import Model


class PretrainedSpeechLLM(Backbone):
    """A model that was published with its encoder, projector and language model already joined."""

    adapted_module = ""
    # A pattern, since a list of plain names would adapt the encoder too.
    lora_targets = r".*language_model.*\.(q|k|v|o|gate|up|down)_proj"
    encoder_module = "model.audio_tower"
    projector_module = "model.multi_modal_projector"
    label_prefixes = ("", " ")

    default_name: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Model) -> None:
        name = settings.name or self.default_name
        super().__init__(settings, name, name)
        self.config = load_config(self.lm_source, "model.name", *self.model_types)

    @functools.cached_property
    def processor(self) -> Any:
        return load_part(transformers.AutoProcessor, self.lm_source)

    @property
    def tokenizer(self) -> Any:
        return self.processor.tokenizer

    @property
    @abstractmethod
    def model_class(self) -> Any: ...

    @abstractmethod
    def chat_ids(self, text: str, audio: bool = True) -> list[int]:
        """Return the chat template's token ids for one user turn: the audio, if there is any, and then the text."""

    def written_prompt(self, text: str) -> list[int]:
        return self.chat_ids(text, audio=False)

    def load_encoder(self) -> nn.Module:
        # With no decoder layers in the configuration, their weights are never read.
        config = copy.deepcopy(self.config)
        config.text_config.num_hidden_layers = 0
        if vars(config.text_config).get("layer_types"):
            config.text_config.layer_types = []
        return load_weights(self.model_class, self.lm_source, config=config, dtype=self.dtype).model.audio_tower

    def built(self, config: Any, weights: bool) -> Any:
        """Return the model for that configuration, with its pretrained weights if `weights` is set."""
        if not weights:
            return self.model_class(config).to(self.dtype)
        kept = ("lm_head", "model.visual", self.encoder_module, self.projector_module)
        options = in_four_bits(self.settings.load_in_4bit, self.dtype, *kept)
        return load_weights(self.model_class, self.lm_source, config=config, dtype=self.dtype, **options)

    def save_configuration(self, folder: Path) -> None:
        """Write every file of a merged model but its weights."""
        # Loading these two fetches their files.
        _ = self.processor
        _ = self.feature_extractor
        for file in self.lm_source.folder.iterdir():  # copy the processor's files as they were published
            if file.suffix in (".json", ".txt", ".jinja", ".model") and not file.name.endswith(".index.json"):
                shutil.copyfile(file, folder / file.name)
        config = copy.deepcopy(self.config)
        config.architectures = [self.model_class.__name__]
        for part in (config, *(getattr(config, name) for name in config.sub_configs)):
            part.dtype = self.dtype
        config.save_pretrained(folder)

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        config = copy.deepcopy(self.config)
        if not with_encoder:
            config.audio_config.encoder_layers = 0
        model = self.built(config, weights)
        inner = model.model
        if not with_encoder:
            inner.audio_tower = None
        return Parts(model, inner.audio_tower, inner.multi_modal_projector, inner.language_model, model.lm_head)

    def prompt(self, question: str, transcript: str | None) -> Prompt:
        ids = self.chat_ids(f'Transcript: "{transcript}"\n{question}' if transcript else question)
        start = ids.index(self.config.audio_token_id)
        after = itertools.dropwhile(lambda token: token == self.config.audio_token_id, ids[start:])
        return Prompt(ids[:start], list(after))


class Qwen2Audio(PretrainedSpeechLLM):
    default_name = "Qwen/Qwen2-Audio-7B-Instruct"
    model_types: ClassVar[tuple[str, ...]] = ("qwen2_audio",)

    @property
    def model_class(self) -> Any:
        return transformers.Qwen2AudioForConditionalGeneration

    @property
    def stop_ids(self) -> set[int]:
        return super().stop_ids | {self.tokenizer.convert_tokens_to_ids("<|im_end|>")}

    def audio_tokens(self, samples: int) -> int:
        return ((self.mel_frames(samples) - 1) // 2 + 1) // 2

    def encode(self, encoder: Any, clips: Sequence[np.ndarray]) -> list[Tensor]:
        # The encoder masks its padding, so leaving the padding out changes nothing.
        (hidden,), lengths = whisper_states(encoder, *self.mels(encoder, clips))
        pooled = encoder.layer_norm(encoder.avg_pooler(hidden.transpose(1, 2)).transpose(1, 2))
        return [states[: length // 2] for states, length in zip(pooled, lengths, strict=True)]

    def chat_ids(self, text: str, audio: bool = True) -> list[int]:
        content = [{"type": "text", "text": text}]
        if audio:
            content.insert(0, {"type": "audio"})
        turn = {"role": "user", "content": content}
        return self.text_ids(self.processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False))


class Voxtral(PretrainedSpeechLLM):
    default_name = "mistralai/Voxtral-Mini-3B-2507"
    model_types = ("voxtral",)

    @property
    def model_class(self) -> Any:
        return transformers.VoxtralForConditionalGeneration

    def mel_frames(self, samples: int) -> int:
        return WINDOW_FRAMES  # its encoder has no mask, so the padding is part of what it hears

    def audio_tokens(self, samples: int) -> int:
        audio = self.config.audio_config
        return int(audio.max_source_positions * audio.hidden_size // audio.intermediate_size)

    def encode(self, encoder: Any, clips: Sequence[np.ndarray]) -> list[Tensor]:
        (hidden,), _ = whisper_states(encoder, *self.mels(encoder, clips))
        return list(encoder.layer_norm(hidden).reshape(len(clips), -1, self.config.audio_config.intermediate_size))

    def chat_ids(self, text: str, audio: bool = True) -> list[int]:
        content = [{"type": "text", "text": text}]
        if audio:
            # The template wants real audio, but gives every clip up to 30 s the same tokens.
            content.insert(0, {"type": "audio", "base64": _silence()})
        turn = {"role": "user", "content": content}
        return list(self.tokenizer.apply_chat_template([turn], tokenize=True, return_dict=True)["input_ids"])


@functools.cache
def _silence() -> str:
    return base64.b64encode(wav_bytes(np.zeros(SAMPLE_RATE // 5))).decode()
