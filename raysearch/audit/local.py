"""Subjects that run in this process: a speech-LLM with or without an adapter, or a model that only reads."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from raysearch.audit.subject import GREEDY, Question, Sampling, Subject
from raysearch.config.spec import Spec
from raysearch.corpus.predictions import predicted_labels
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.windows import as_one_window
from raysearch.errors import UserError
from raysearch.model.generation import continuations
from raysearch.model.loading import load_part, load_weights
from raysearch.model.sources.hub import source_of
from raysearch.progress import OnProgress
from raysearch.training.inference import Scorer

BATCH = 16


class _Writer(Subject):
    def __init__(self, name: str, on_progress: OnProgress) -> None:
        self.name, self._on_progress = name, on_progress

    def _write(
        self,
        questions: Sequence[Question],
        sampling: Sampling,
        embed: Callable[[Question], Tensor],
        model: tuple[Any, Any, Any, set[int]],
    ) -> list[str]:
        decoder, head, tokenizer, stop_ids = model
        generator, answers = torch.Generator().manual_seed(sampling.draw), []
        for start in range(0, len(questions), BATCH):
            with torch.no_grad():
                prompts = [embed(question) for question in questions[start : start + BATCH]]
            written = continuations(
                decoder, head, prompts, stop_ids, sampling.max_tokens, sampling.temperature, generator
            )
            answers += [tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in written]
            self._on_progress(f"Asking {self.name}", len(answers), len(questions))
        return answers


def _embedded(decoder: Any, ids: list[int]) -> Tensor:
    embeddings = decoder.get_input_embeddings()
    return embeddings(torch.tensor(ids, device=embeddings.weight.device))


def _plain(text: str) -> str:
    return text.replace("<|", "< |")  # it must not spell a chat template's control token


class TextSubject(_Writer):
    hears = False

    def __init__(self, name: str, model: str, on_progress: OnProgress) -> None:
        super().__init__(name, on_progress)
        gpu, source = torch.cuda.is_available(), source_of(model)
        self._tokenizer = load_part(transformers.AutoTokenizer, source)
        self._model = load_weights(transformers.AutoModelForCausalLM, source, dtype="auto" if gpu else torch.float32)
        self._model.to("cuda" if gpu else "cpu").eval()

    def answer(self, questions: Sequence[Question], sampling: Sampling = GREEDY) -> list[str]:
        model, tokenizer = self._model, self._tokenizer

        def embed(question: Question) -> Tensor:
            text = _plain(question.text)
            if tokenizer.chat_template:
                turn = {"role": "user", "content": text}
                text = tokenizer.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
            return _embedded(model.base_model, tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template))

        stop_ids = {tokenizer.eos_token_id, *np.atleast_1d(model.generation_config.eos_token_id).tolist()}
        return self._write(
            questions, sampling, embed, (model.base_model, model.get_output_embeddings(), tokenizer, stop_ids)
        )


class SpeechSubject(_Writer):
    """Emotions are read from the label tokens, as in training; anything else is free text."""

    def __init__(
        self, name: str, spec: Spec, labels: Sequence[str], adapter: Mapping[str, bytes] | None, on_progress: OnProgress
    ) -> None:
        super().__init__(name, on_progress)
        self._spec, self._labels, self._adapter = spec, list(labels), adapter
        self.reads_transcripts = adapter is None or spec.model.modality == "multimodal"
        self._last: tuple[object, np.ndarray] = (None, np.zeros(0))

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._spec, self._labels, self._on_progress)

    def label(
        self, utterances: Sequence[Utterance], labels: Sequence[str], transcripts: bool, sampling: Sampling = GREEDY
    ) -> list[tuple[str, str]]:
        if list(labels) != self._labels:
            raise UserError(f"{self.name} answers with {', '.join(self._labels)}, and cannot be given other labels.")
        asked = [(utterance.digest, transcripts and utterance.transcript) for utterance in utterances]
        if asked != self._last[0]:  # every temperature draws from the same scores
            examples = self._scorer.examples(utterances, modality="multimodal" if transcripts else "unimodal")
            self._last = (asked, self._scorer.scores(examples, self._adapter))
        scores = self._last[1]
        noise = np.random.default_rng(sampling.draw).gumbel(size=scores.shape)  # the maximum then follows the softmax
        return [(label, label) for label in predicted_labels(labels, scores + sampling.temperature * noise)]

    def answer(self, questions: Sequence[Question], sampling: Sampling = GREEDY) -> list[str]:
        if not self._scorer.backbone.writes:
            return [""] * len(questions)
        clips = {question.clip.digest: question.clip for question in questions if question.clip}
        # Free text has no mean over windows, and a spoken question must be heard to its end.
        examples = self._scorer.examples([as_one_window(clip) for clip in clips.values()]) if clips else None
        rows = {digest: row for row, digest in enumerate(clips)}
        network = self._scorer.engine(self._adapter).network.eval()
        network.release_decoder()
        backbone, parts = network.backbone, network.parts

        def embed(question: Question) -> Tensor:
            if question.clip is None or examples is None:
                return _embedded(parts.decoder, backbone.written_prompt(_plain(question.text)))
            batch = examples.batch([rows[question.clip.digest]])
            return network.embedded_prompts(replace(batch, prompts=[backbone.prompt(_plain(question.text), None)]))[0]

        return self._write(
            questions, sampling, embed, (parts.decoder, parts.head, backbone.tokenizer, backbone.stop_ids)
        )
