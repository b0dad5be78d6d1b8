"""The `composed` backbone: any speech encoder, a trained projector and any causal language model."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers
from torch import nn

from raysearch.errors import UserError
from raysearch.model.any_encoder import OnAnyEncoder
from raysearch.model.backbone import Parts, Prompt, Task
from raysearch.model.four_bits import in_four_bits
from raysearch.model.loading import cut_to_layers, load_config, load_part, load_weights
from raysearch.model.portable.word_features import QUESTION, line_ids
from raysearch.model.portable_export import as_stored, save_portable

if TYPE_CHECKING:
    from raysearch.config.sections import Model


class Composed(OnAnyEncoder):
    """The encoder of `model.encoder` and the language model of `model.lm`, joined by a projector that is trained.

    A clip becomes `model.audio_tokens` tokens, and one more for its overall mean. The prompt follows them as plain
    text, with no chat template. `Backbone` documents the arguments and the result of each method.
    """

    adapted_module = "lm"
    lora_targets = "all-linear"
    label_prefixes = (" ", "")

    def __init__(self, settings: Model) -> None:
        """Describe the model that `settings`, the spec's `model` section, names. No weights are loaded."""
        super().__init__(settings, settings.lm, settings.audio_tokens)

    @functools.cached_property
    def lm_config(self) -> Any:
        """The language model's configuration, cut to `model.lm_layers`.

        It is read on first use, since a probe borrows only the encoder.

        Raises:
            UserError: If the model has fewer layers than `model.lm_layers`.
        """
        config = load_config(self.lm_source, "model.lm")
        if layers := self.settings.lm_layers:
            if layers > config.num_hidden_layers:
                raise UserError(
                    f"model.lm_layers is {layers}, but {self.settings.lm} has {config.num_hidden_layers} layers."
                )
            cut_to_layers(config, layers)
        return config

    @property
    def reads_words(self) -> bool:
        """Whether the probe that it starts from reads transcripts."""
        return self.settings.reads_words

    def check(self) -> None:
        """Raise a `UserError` if the language model's configuration cannot be read, or has too few layers."""
        _ = self.lm_config

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The tokenizer of `model.lm`. Text that spells a special token is read as ordinary text."""
        return load_part(transformers.AutoTokenizer, self.lm_source, split_special_tokens=True)

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        """Return the language model and a new projector, and the encoder too if `with_encoder` is set.

        Without `weights`, the same shapes are built from the configurations alone.
        """
        lm_class = transformers.AutoModelForCausalLM
        if weights:
            options = in_four_bits(self.settings.load_in_4bit, self.dtype)
            lm = load_weights(lm_class, self.lm_source, config=self.lm_config, dtype=self.dtype, **options)
        else:
            lm = lm_class.from_config(self.lm_config, dtype=self.dtype)
        speech = self.speech_modules(lm.get_input_embeddings().embedding_dim, with_encoder, weights)
        root = nn.ModuleDict({"lm": lm, **speech})
        return Parts(root, speech.get("encoder"), speech["projector"], lm.base_model, lm.get_output_embeddings())

    def question(self, options: Sequence[str], by_letter: bool) -> str:
        """Return `model.prompt`, or else "Emotion:". Neither `options` nor `by_letter` is used.

        A language model that has never heard speech gains nothing from an instruction, and each token costs time.
        """
        return self.settings.prompt or QUESTION

    def prompt(self, question: str, transcript: str | None) -> Prompt:
        """Return a prompt in which the audio comes first, then the `transcript` in quotes, and then the `question`."""
        return Prompt([], line_ids(self.tokenizer, transcript, question) if transcript else self.text_ids(question))

    def written_prompt(self, text: str) -> list[int]:
        """Return the token ids of `text` as it is, with no chat template."""
        return self.text_ids(text)

    def save_whole(self, parts: Parts, task: Task, folder: Path) -> None:
        """Save the merged `parts` into `folder` as an audio classifier, with the code that loads it.

        Of the language model's head, only the rows of the `task`'s labels are kept.
        """
        rows = parts.head.weight[task.token_ids]
        bias = rows.new_zeros(len(rows)) if parts.head.bias is None else parts.head.bias[task.token_ids]
        head = nn.Linear(rows.shape[1], len(rows), device="meta")
        head.load_state_dict({"weight": rows, "bias": bias}, assign=True)
        modules = dict(parts.root.named_children()) | {"lm": parts.decoder, "head": head}
        prompt_ids = list(self.prompt(task.question, None).after)
        save_portable(self, task, folder, modules, lm=as_stored(self.lm_config), prompt_ids=prompt_ids)
        self.tokenizer.save_pretrained(folder)
