"""The `composed` backbone: any speech encoder, a trained projector and any causal language model."""

from __future__ import annotations

import copy
import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import nn

from raysearch.errors import UserError
from raysearch.model.any_encoder import OnAnyEncoder
from raysearch.model.backbone import Parts, Prompt
from raysearch.model.four_bits import in_four_bits
from raysearch.model.loading import load_config, load_part, load_weights
from raysearch.model.portable import modeling_composed, speech_features
from raysearch.model.task import Task

if TYPE_CHECKING:
    from raysearch.config.sections import Model


class Composed(OnAnyEncoder):
    adapted_module = "lm"
    lora_targets = "all-linear"
    label_prefixes = (" ", "")

    def __init__(self, settings: Model) -> None:
        super().__init__(settings, settings.lm, settings.audio_tokens)
        self.lm_config = load_config(self.lm_source, "model.lm")
        if layers := settings.lm_layers:
            if layers > self.lm_config.num_hidden_layers:
                raise UserError(
                    f"model.lm_layers is {layers}, but {settings.lm} has {self.lm_config.num_hidden_layers} layers."
                )
            self.lm_config.num_hidden_layers = layers
            if "layer_types" in vars(self.lm_config) and self.lm_config.layer_types:
                self.lm_config.layer_types = self.lm_config.layer_types[:layers]

    @functools.cached_property
    def tokenizer(self) -> Any:
        return load_part(transformers.AutoTokenizer, self.lm_source, split_special_tokens=True)

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        kind = transformers.AutoModelForCausalLM
        if weights:
            options = in_four_bits(self.settings.load_in_4bit, self.dtype)
            lm = load_weights(kind, self.lm_source, config=self.lm_config, dtype=self.dtype, **options)
        else:
            lm = kind.from_config(self.lm_config, dtype=self.dtype)
        speech = self.speech_modules(lm.get_input_embeddings().embedding_dim, with_encoder, weights)
        root = nn.ModuleDict({"lm": lm, **speech})
        return Parts(root, speech.get("encoder"), speech["projector"], lm.base_model, lm.get_output_embeddings())

    def question(self, options: Sequence[str], by_letter: bool) -> str:
        # A language model that has never heard speech gains nothing from an instruction, and each token costs.
        return self.settings.prompt or "Emotion:"

    def prompt(self, question: str, transcript: str | None) -> Prompt:
        return Prompt([], self.text_ids(f'"{transcript}"\n{question}' if transcript else question))

    def written_prompt(self, text: str) -> list[int]:
        return self.text_ids(text)

    def save_whole(self, parts: Parts, task: Task, folder: Path) -> None:
        """transformers has no class for this chain, so the folder gets the code of one."""
        speech, lm = (
            {key: value for key, value in own.to_dict().items() if key not in ("_name_or_path", "quantization_config")}
            for own in (self.encoder_config, self.lm_config)
        )
        kinds = {"AutoConfig": "ComposedConfig", "AutoModelForAudioClassification": "ComposedForAudioClassification"}
        config = modeling_composed.ComposedConfig(
            speech=speech,
            lm=lm,
            layers=self.layers,
            audio_tokens=self.settings.audio_tokens,
            prompt_ids=list(self.prompt(task.question, None).after),
            id2label=dict(enumerate(task.labels)),
            auto_map={auto: f"modeling_composed.{own}" for auto, own in kinds.items()},
        )
        with torch.device("meta"):
            whole = modeling_composed.ComposedForAudioClassification(config)
        whole.encoder, whole.lm, whole.projector = parts.encoder, parts.decoder, parts.projector  # type: ignore[assignment]
        rows = parts.head.weight[task.token_ids]
        bias = rows.new_zeros(len(rows)) if parts.head.bias is None else parts.head.bias[task.token_ids]
        whole.head.load_state_dict({"weight": rows, "bias": bias}, assign=True)
        whole.save_pretrained(folder)
        extractor = copy.copy(self.feature_extractor)
        extractor.return_attention_mask = True
        extractor.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        for module in (modeling_composed, speech_features):
            shutil.copy(str(module.__file__), folder)
