"""Predictions from a saved adapter, or from a backbone with none."""

import copy
import functools
import gc
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features.samples import SAMPLE_RATE
from raysearch.hearing.corpus_windows import with_windows
from raysearch.model.adapter import adapter_weights
from raysearch.model.backbones import backbone_for
from raysearch.model.encoding import FrozenEncoder
from raysearch.model.examples import Examples, FreshFeatures, WordsOfWindows, cached_words, filled_cache
from raysearch.model.network import Network
from raysearch.model.probe import Probe, ProbeNetwork
from raysearch.model.prompts import task_for
from raysearch.model.words import WordReader, transcriber_for
from raysearch.progress import OnProgress, ignore
from raysearch.training.batches import Layout
from raysearch.training.engine import TorchEngine, device_for
from raysearch.training.evaluation import score


class Scorer:
    """One loaded model, which scores with any adapter of its shape.

    To save memory, only one scorer at a time holds its model. Resident scorers are exempt, and always keep theirs.
    """

    _holders: ClassVar[weakref.WeakSet["Scorer"]] = weakref.WeakSet()

    @classmethod
    def release_model(cls) -> None:
        """Free the model that a scorer holds. That scorer loads it again when it is next used."""
        while cls._holders:
            cls._holders.pop()._engine = None
        gc.collect()
        torch.cuda.empty_cache()

    def __init__(
        self, spec: Spec, labels: Sequence[str], on_progress: OnProgress = ignore, is_resident: bool = False
    ) -> None:
        """A scorer that `is_resident` keeps its model, and loads its encoder at once."""
        # One process, and a GPU if there is one, whatever the layout of training was.
        resources = {"resources.workers_per_trial": 1, "resources.gpus_per_worker": None}
        size = Layout.of(spec.train.batch_size, spec.resources).micro_batch_size
        self._spec = spec.with_settings(resources | {"resources.micro_batch_size": size})
        self.backbone = backbone_for(spec.model, labels)
        self._on_progress = on_progress
        max_seconds = min(spec.data.max_seconds, self.backbone.window_seconds)
        self.data = spec.data.model_copy(update={"max_seconds": max_seconds})  # how audio is cut for this model
        self._task = task_for(self.backbone, labels)
        self._engine: TorchEngine | None = None
        self._adapter: Mapping[str, bytes] | None = None
        self._is_resident = is_resident
        self._reader = None
        self.transcribe = None  # for a model that reads words: from a clip's samples to its transcript
        if self.backbone.reads_words:
            self._reader = WordReader(self.backbone, device_for(self._spec))
            self.transcribe = transcriber_for(self.backbone, device_for(self._spec)).transcribe
        if is_resident:
            _ = self._encoder

    @functools.cached_property
    def _encoder(self) -> FrozenEncoder | None:
        return None if self._spec.model.train_encoder else FrozenEncoder(self.backbone, device_for(self._spec))

    def examples(self, utterances: Sequence[Utterance], **changes: object) -> Examples:
        """Return the model's input for checked utterances. `changes` are model settings that need no new model.

        A model that reads words cannot do without. If it is asked to be unimodal, it transcribes the audio itself.
        """
        if self.backbone.reads_words and changes.pop("modality", None) == "unimodal":
            utterances = [replace(utterance, transcript="") for utterance in utterances]
        utterances = with_windows(utterances, self.data, self._on_progress)
        words = cached_words(self.backbone, utterances, device_for(self._spec), self._on_progress)
        backbone = copy.copy(self.backbone)
        backbone.settings = backbone.settings.model_copy(update=changes)
        cache = None
        if not self._spec.model.train_encoder:
            cache = filled_cache(self.backbone, utterances, device_for(self._spec), self._on_progress)
        return Examples(backbone, self._task, utterances, cache, words=words)

    def scores(self, examples: Examples, adapter: Mapping[str, bytes] | None) -> np.ndarray:
        """Return the log-probabilities [utterances, labels], which are NaN where there is no speech.

        With no adapter, they are those of the published model.
        """
        layout = Layout.of(self._spec.train.batch_size, self._spec.resources)
        return score(self.engine(adapter), examples, layout, self._on_progress)

    def scores_of_samples(
        self, clips: Sequence[np.ndarray], transcripts: Sequence[str], adapter: Mapping[str, bytes] | None
    ) -> np.ndarray:
        """Return the same as `scores`, for clips in memory. The feature cache is left alone."""
        samples_by_name = {str(number): samples for number, samples in enumerate(clips)}
        utterances = [
            Utterance(name, "", "", transcript=text, digest=name, seconds=len(samples) / SAMPLE_RATE)
            for (name, samples), text in zip(samples_by_name.items(), transcripts, strict=True)
        ]
        features = FreshFeatures(self._encoder, samples_by_name) if self._encoder else None
        words = WordsOfWindows(transcripts, self._reader.features(transcripts).__getitem__) if self._reader else None
        examples = Examples(
            self.backbone,
            self._task,
            utterances,
            features,
            samples_of=lambda clip: samples_by_name[clip.digest],
            words=words,
        )
        return score(self.engine(adapter), examples, Layout.of(self._spec.train.batch_size, self._spec.resources))

    def _network(self) -> Any:
        return ProbeNetwork(self.backbone) if isinstance(self.backbone, Probe) else Network(self.backbone)

    def engine(self, adapter: Mapping[str, bytes] | None) -> TorchEngine:
        """Return the engine, with that adapter's weights in place."""
        if self._engine is not None and adapter is self._adapter:
            return self._engine
        if adapter is None and not self.backbone.hears_as_published:
            raise UserError(
                f"A {self._spec.model.backbone} backbone has no pretrained projector, so without an adapter it "
                "cannot hear. Evaluate a checkpoint, or set model.backbone to qwen2-audio or voxtral."
            )
        if self._engine is None or adapter is None:
            if self._holders or self._engine:
                self.release_model()
            self._engine = TorchEngine(self._spec, self._network)
            if not self._is_resident:
                self._holders.add(self)
        network = self._engine.network
        if adapter is not None:
            weights = adapter_weights(self.backbone, adapter)
            if "linear_head.words_weight" in weights and not self.backbone.reads_words:
                raise UserError("This model reads words, and cannot be made unimodal. Given none, it transcribes.")
            for name, target in (network.trainable() | network.statistics()).items():
                if name not in weights or weights[name].shape != target.shape:
                    raise UserError(f"The adapter does not fit {self.backbone.lm_name}: it differs in {name}.")
                target.data.copy_(weights[name])
        self._adapter = adapter
        return self._engine
