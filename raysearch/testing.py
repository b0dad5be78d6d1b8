"""The contract that every backbone must keep, as tests for pytest. raysearch's own backbones are held to it too.

To test a backbone, subclass `BackboneContract` and give it a `model` fixture:

    class TestMine(BackboneContract):
        @pytest.fixture
        def model(self):
            return {"backbone": "mine:Mine", "name": "a/small/model"}  # a spec's `model` section
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GradientCheckpointingLayer

from raysearch.config.loading import load_spec
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.utterances import Utterance
from raysearch.features.samples import SAMPLE_RATE, wav_bytes
from raysearch.model.adapter import adapter_files, adapter_weights
from raysearch.model.examples import Examples, filled_cache
from raysearch.model.network import Network
from raysearch.training.engine import TorchEngine
from raysearch.training.session import Session

LABELS = ("anger", "joy", "neutral", "sadness")
Settings = Mapping[str, Any]


def loaded(model: Settings, folder: Path, **changes: Any) -> Session:
    """Return a prepared session for `model` with those `changes`. It trains on six tones, written into `folder`.

    The tones differ in length, and the LoRA weights are not 0, so that a mistake in either would show.
    """
    spec = load_spec({"model": {**model, **changes}, "resources": {"gpus_per_worker": 0}})
    listed = []
    for number in range(6):
        path = folder / f"{number}.wav"
        time = np.arange((number + 2) * SAMPLE_RATE // 10 + 37) / SAMPLE_RATE
        path.write_bytes(wav_bytes(0.3 * np.sin(2 * np.pi * (200 + 450 * number) * time)))
        listed.append(Utterance(path.name, str(path), LABELS[number % 4], split="train", transcript="one " * number))
    train = [clip.utterance for clip in inspect_clips(listed, spec.data)]
    session = Session([*train, dataclasses.replace(train[0], split="dev")], LABELS, TorchEngine)
    session.prepare(spec)
    state = session.first_state(spec)
    generator = torch.Generator().manual_seed(1)
    for name in sorted(name for name in state.weights if "lora_B" in name or name.endswith("mix")):
        state.weights[name] = 0.05 * torch.randn(state.weights[name].shape, generator=generator)
    session.engine.load(state)
    session.engine.network.eval()
    return session


def outputs(session: Session, rows: Sequence[int] = range(6), examples: Examples | None = None) -> Tensor:
    """Return the log-probabilities [rows, labels] of those rows of `examples`, by default the training split."""
    with torch.no_grad():
        return session.engine.network((examples or session.train.examples).batch(rows))


def _assert_close(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


class BackboneContract:
    """The tests of a backbone. A subclass defines the fixture `model`, which returns a spec's `model` section."""

    def test_a_clip_scores_the_same_alone_and_among_others_but_other_audio_does_not(
        self, model: Settings, tmp_path: Path
    ) -> None:
        for train_encoder in (False, True):
            session = loaded(model, tmp_path, train_encoder=train_encoder)
            together = outputs(session)
            _assert_close(torch.cat([outputs(session, [row]) for row in range(6)]), together)
            assert (together[0] - together[1]).abs().max() > 1e-4

    def test_it_knows_how_many_tokens_a_clip_becomes(self, model: Settings, tmp_path: Path) -> None:
        session = loaded(model, tmp_path)
        examples = session.train.examples
        expected = [session.backbone.audio_tokens(round(clip.seconds * SAMPLE_RATE)) for clip in examples.utterances]
        assert [len(features) for features in examples.batch(range(6)).features] == expected

    def test_the_transcript_counts_only_when_multimodal_and_is_all_that_is_ever_cut(
        self, model: Settings, tmp_path: Path
    ) -> None:
        def with_two_transcripts(session: Session) -> Examples:
            first = session.train.examples.utterances[0]
            texts = ("one", "<|AUDIO|> [AUDIO] word " * 500)
            pair = [dataclasses.replace(first, transcript=text) for text in texts]
            cache = filled_cache(session.backbone, pair, torch.device("cpu"))
            return Examples(session.backbone, session.train.examples.task, pair, cache)

        session = loaded(model, tmp_path, modality="unimodal")
        _assert_close(*outputs(session, [0, 1], with_two_transcripts(session)))
        if session.backbone.writes:
            session = loaded(model, tmp_path, modality="multimodal", max_transcript_tokens=8)
            examples = with_two_transcripts(session)
            assert not torch.allclose(*outputs(session, [0, 1], examples))
            short, long = examples.batch([0, 1]).prompts
            assert len(long.after) <= len(short.after) + 10
            assert long.before == short.before
            assert long.after[-3:] == short.after[-3:]

    def test_the_two_answer_losses_rank_labels_alike(self, model: Settings, tmp_path: Path) -> None:
        over_vocabulary = outputs(loaded(model, tmp_path, answer_loss="vocabulary"))
        over_labels = outputs(loaded(model, tmp_path, answer_loss="labels"))
        _assert_close(over_vocabulary.log_softmax(dim=-1), over_labels)

    def test_what_is_asked_for_is_trained_and_saved_and_nothing_else(self, model: Settings, tmp_path: Path) -> None:
        for trains_all in (False, True):
            session = loaded(model, tmp_path, train_encoder=trains_all, train_projector=trains_all)
            network = session.engine.network.train()
            backbone = session.backbone
            batch = session.train.examples.batch([0, 1])
            network(batch)[:, 0].sum().backward()
            trained = network.trainable()
            assert all(weight.grad is not None and weight.grad.abs().sum() > 0 for weight in trained.values())
            assert any(key.startswith(backbone.encoder_module) and "lora_" in key for key in trained) == trains_all
            assert any(key.startswith(backbone.projector_module) for key in trained) == backbone.trains_projector
            assert bool(batch.features) != trains_all  # a trained encoder cannot use cached features
            weights = {name: value.detach() for name, value in (trained | network.statistics()).items()}
            torch.testing.assert_close(adapter_weights(backbone, adapter_files(backbone, weights)), weights)

    def test_gradient_checkpointing_recomputes_and_changes_no_gradient(self, model: Settings, tmp_path: Path) -> None:
        gradients = []
        calls: list[bool] = []
        for on in (False, True):
            session = loaded(model, tmp_path, gradient_checkpointing=on, train_encoder=True, lora={"dropout": 0.3})
            network = session.engine.network.train()
            layer = [module for module in network.modules() if isinstance(module, GradientCheckpointingLayer)][-1]
            for part in layer.children():
                part.register_forward_pre_hook(lambda *_, on=on: calls.append(on))
            torch.manual_seed(0)
            network(session.train.examples.batch([0, 1]))[:, 0].sum().backward()
            gradients.append({key: weight.grad for key, weight in network.trainable().items()})
        assert calls.count(True) > calls.count(False)
        torch.testing.assert_close(*gradients)

    def test_bfloat16_stays_close(self, model: Settings, tmp_path: Path) -> None:
        rounded = loaded(model, tmp_path, dtype="bfloat16")
        assert next(rounded.backbone.load_encoder().parameters()).dtype == torch.bfloat16
        np.testing.assert_allclose(outputs(rounded), outputs(loaded(model, tmp_path)), atol=0.5)

    def test_a_dry_run_builds_the_same_shapes_without_weights(self, model: Settings, tmp_path: Path) -> None:
        session = loaded(model, tmp_path, train_encoder=True)
        with torch.device("meta"):
            empty = Network(session.backbone, weights=False)
        empty_shapes = {name: weight.shape for name, weight in empty.named_parameters()}
        loaded_shapes = {name: weight.shape for name, weight in session.engine.network.named_parameters()}
        assert empty_shapes == loaded_shapes
