"""A step is fitted to the memory, and its result does not show how."""

import numpy as np
import pytest
import safetensors.torch
import torch

from raysearch import workflows
from raysearch.runs.folder import RunFolder
from raysearch.training.engine import TorchEngine
from raysearch.training.step import train_step
from raysearch.training.step_memory import StepPlanner
from raysearch.training.trainer_state import TrainerState
from tests.support.sessions import lively_state, prepared_session, spec_with

PENALTY = {"objective.mode": "fixed", "objective.lambda": 0.5, "model.lora.dropout": 0, "train.optimizer": "sgd"}
ROWS = np.arange(16)


@pytest.fixture(scope="module")
def loaded(tiny):
    spec = spec_with(tiny("qwen2-audio", train__batch_size=len(ROWS)) | PENALTY)
    return spec, prepared_session(spec)


def plan_with(loaded, share_of_memory, **settings):
    spec, session = loaded
    network, examples = session.engine.network, session.train.examples
    whole = StepPlanner(spec, network, np.inf).plan_for(examples, ROWS).activation_bytes
    return StepPlanner(spec.with_settings(settings), network, share_of_memory * whole).plan_for(examples, ROWS)


def test_layers_are_recomputed_before_the_batch_is_cut(loaded):
    plans = [plan_with(loaded, share) for share in (1, 0.9, 0.3, 0)]
    shapes = [(plan.layout.micro_batch_size, plan.recomputed_share) for plan in plans]
    assert shapes[0] == (16, 0) and shapes[3] == (1, 1)
    assert shapes[1][0] == 16 and 0 < shapes[1][1] < 1
    assert 1 < shapes[2][0] < 16 and shapes[2][1] == 0
    assert plans[2].activation_bytes <= 0.3 * plans[0].activation_bytes


def test_what_the_spec_sets_is_kept(loaded):
    assert plan_with(loaded, 1, **{"resources.micro_batch_size": 4}).layout.micro_batch_size == 4
    assert plan_with(loaded, 1, **{"model.gradient_checkpointing": True}).recomputed_share == 1
    assert plan_with(loaded, 0, **{"model.gradient_checkpointing": False}).recomputed_share == 0


def test_every_plan_gives_the_same_update_from_its_own_number_of_passes(loaded):
    spec, session = loaded
    engine, state, updates, passes = session.engine, lively_state(session, spec), [], []
    calls = []
    first_norm = engine.network.parts.decoder.layers[0].input_layernorm
    with first_norm.register_forward_hook(lambda *_: calls.append(1)):
        for share in (1, 0.9, 0, 1):
            engine.load(state)
            engine.network.train()
            calls.clear()
            plan = plan_with(loaded, share)
            train_step(engine, spec, session.train.examples, session.train.cells, ROWS, TrainerState(spec), 1.0, plan)
            updates.append({name: weight - state.weights[name] for name, weight in engine.weights().items()})
            passes.append(len(calls))
    assert passes == [1, 2, 3 * len(ROWS), 1]
    assert max(update.abs().max() for update in updates[0].values()) > 1e-3
    torch.testing.assert_close(updates[1:], updates[:1] * 3, atol=1e-5, rtol=1e-3)


def test_a_trial_that_runs_out_of_memory_goes_on_in_smaller_steps_to_the_same_weights(
    tiny, spec_path, tmp_path, monkeypatch
):
    settings = tiny(train__epochs=2, train__batch_size=32) | PENALTY
    workflows.train(spec_path, tmp_path / "roomy", settings)
    backward, forward = TorchEngine.backward, TorchEngine.forward
    sizes = []

    def noting_forward(engine, batch):
        sizes.append(len(batch.prompts))
        return forward(engine, batch)

    def cramped_backward(engine, loss):
        backward(engine, loss)  # so that the step leaves a gradient behind
        if sizes[-1] > 1 and RunFolder(tmp_path / "cramped").checkpoints():
            raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(TorchEngine, "forward", noting_forward)
    monkeypatch.setattr(TorchEngine, "backward", cramped_backward)
    workflows.train(spec_path, tmp_path / "cramped", settings)
    runs = [RunFolder(tmp_path / name) for name in ("roomy", "cramped")]
    weights = [safetensors.torch.load(run.adapter("t000-e02")["adapter_model.safetensors"]) for run in runs]
    assert 1 in sizes
    torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-3)
