"""The measurements that every layout must agree on. They run in the tests' process, and on each rank."""

import weakref
from dataclasses import replace

import numpy as np
import torch

from raysearch.training.batches import Layout
from raysearch.training.evaluation import score
from raysearch.training.fit import WeightAverage
from raysearch.training.state import State
from raysearch.training.step import train_step
from raysearch.training.trainer_state import TrainerState
from tests.support.sessions import lively_state, prepared_session, spec_with

# Under Adam or clipping, a gradient of the wrong size would give the right update.
EXACT = {
    "train.optimizer": "sgd",
    "train.max_grad_norm": 0,
    "train.weight_decay": 0,
    "model.lora.dropout": 0,
    "objective.mode": "fixed",
    "objective.lambda": 2.0,
    "objective.logit_adjustment": 4.0,
    "objective.reweigh": True,
}


def batches(session):
    lengths, group = session.train.examples.lengths, session.train.cells.group
    # Rows are dealt out in turn by falling length, so with this order rank 0 of two gets only women.
    alternating = []
    for row in np.argsort(-lengths, kind="stable"):
        if group[row] == len(alternating) % 2:
            alternating.append(row)
    if len(set(lengths)) == 1:
        alternating = np.stack([np.flatnonzero(group == value)[:6] for value in (0, 1)], axis=1).ravel()
    return {
        "full": np.arange(16),
        "odd": np.arange(2, 15),
        "one row": np.arange(1),
        "by gender": np.array(alternating[:12]),
    }


def flat(weights):
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def sgd_updates(session, spec):
    updates = {}
    for name, rows in batches(session).items():
        state = lively_state(session, spec)
        session.engine.load(state)
        session.engine.network.train()
        train_step(session.engine, spec, session.train.examples, session.train.cells, rows, TrainerState(spec), 1.0)
        updates[name] = flat(session.engine.state(state.progress).weights) - flat(state.weights)
    return updates


def adam_run(session, spec, state, steps):
    session.engine.load(state)
    session.engine.network.train()
    position = TrainerState(spec)
    position.go_to(state.progress)
    average = WeightAverage(0.7, state.average)
    for step in range(position.step, position.step + steps):
        rows = np.arange(16) + 16 * step
        train_step(session.engine, spec, session.train.examples, session.train.cells, rows, position, 0.003)
        average.add(session.engine, position.step)
    return replace(session.engine.state(position.progress()), average=average.weights())


def adam_results(session, spec):
    """Four steps at once; and two, then other work on the same engine, then the other two from saved bytes."""
    start = lively_state(session, spec)
    straight = adam_run(session, spec, start, 4)
    saved = adam_run(session, spec, start, 2).to_bytes()
    adam_run(session, spec, session.first_state(spec), 1)
    resumed = adam_run(session, spec, State.from_bytes(saved), 2)
    released = {name for name, weight in session.engine.network.named_parameters() if not weight.numel()}
    session.engine.load(start)
    changes = {
        name: torch.cat([flat(weights) - flat(start.weights) for weights in (state.weights, state.average)])
        for name, state in (("straight", straight), ("resumed", resumed))
    }
    return changes | {
        "released": released,
        "scores": score(session.engine, session.dev.examples, Layout.of(16, spec.resources)),
    }


def resident_bytes(network):
    tensors = [
        t for weight in network.parameters() for t in (weight.data, getattr(weight, "ds_tensor", None)) if t is not None
    ]
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def under_deepspeed(cases):
    from raysearch.training.deepspeed_engine import DeepSpeedEngine

    results = {}
    for name, settings in cases.items():
        loaded = []

        def engine(spec, build, probe, loaded=loaded):
            def measured():
                network = build()
                loaded.append(resident_bytes(network))  # before DeepSpeed's engine has seen the model
                return network

            return DeepSpeedEngine(spec, measured, probe)

        spec = spec_with(settings)
        session = prepared_session(spec, engine)
        measure = sgd_updates if spec.train.optimizer == "sgd" else adam_results
        results[name] = measure(session, spec) | {"bytes at load": loaded[0]}
        session.close()
    return results


def first_layer(parts):
    return parts.decoder.layers[0] if parts.decoder else parts.head


def models_left_after_new_ranks(cases):
    """For each case, how many earlier networks are still in memory after each of three changes of the LoRA rank."""
    from raysearch.training.deepspeed_engine import DeepSpeedEngine

    results = {}
    for name, settings in cases.items():
        session, layers, results[name] = prepared_session(spec_with(settings), DeepSpeedEngine), [], []
        for rank in (2, 3, 4):
            spec = spec_with(settings | {"model.lora.r": rank})
            session.prepare(spec)
            adam_run(session, spec, session.first_state(spec), 1)
            results[name].append(sum(layer() is not None for layer in layers))
            layers.append(weakref.ref(first_layer(session.engine.network.parts)))
        session.close()
    return results


def on_two_ranks(argument):
    """The reloads come first, so that their models' modules are first imported under stage 3."""
    return {"left": models_left_after_new_ranks(argument[0])} | under_deepspeed(argument[1])
