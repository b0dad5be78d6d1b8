"""The same objective is optimised however the work is cut."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from raysearch.training.batches import Layout
from raysearch.training.step import train_step
from raysearch.training.trainer_state import TrainerState
from tests.support.ranks import on_ranks
from tests.support.sessions import lively_state, prepared_session, spec_with
from tests.training.published import save_as_published
from tests.training.updates import EXACT, adam_results, batches, flat, resident_bytes, sgd_updates

BACKBONES = ("composed", "qwen2-audio")
STAGES = (0, 1, 2, 3)
BATCHES = ("full", "odd", "one row", "by gender")
ADAM = {"objective.mode": "fixed", "objective.lambda": 0.5, "model.lora.dropout": 0.1, "resources.micro_batch_size": 4}
FOCAL = {"objective.mode": "examples.focal:Focal", "objective.logit_adjustment": 0, "objective.reweigh": False}
RELOADED = ("qwen2-audio", "qwen2.5-omni", "voxtral", "composed", "classifier")
TWO_RANKS = {
    **{
        ("sgd", b, s, m): EXACT | {"resources.micro_batch_size": m}
        for b in BACKBONES
        for s in STAGES
        for m in (None, 3)
    },
    **{("adam", "composed", s, None): ADAM for s in STAGES},
    **{("adam", "composed", s, "offload"): ADAM | {"resources.offload_optimizer": True} for s in (1, 2, 3)},
    ("adam", "qwen2-audio", 3, "all trained"): ADAM
    | {"model.train_encoder": True, "model.train_projector": True, "model.gradient_checkpointing": True},
    ("adam", "voxtral", 3, None): ADAM,
    ("adam", "qwen2.5-omni", 3, "all trained"): ADAM | {"model.train_encoder": True, "model.train_projector": True},
    ("adam", "classifier", 3, "mixed"): ADAM | {"model.encoder_layers": "all"},
    ("adam", "wav2vec2", 2, "encoder trained"): ADAM | {"model.train_encoder": True},
    ("adam", "composed", 3, "encoder trained"): ADAM | {"model.train_encoder": True},
    ("adam", "classifier", 3, "encoder trained"): ADAM | {"model.train_encoder": True},
    ("adam", "wide", 2, "4 bits"): ADAM | {"model.load_in_4bit": True},
    **{("own", "composed", s, None): EXACT | FOCAL | {"resources.micro_batch_size": 3} for s in (2, 3)},
    **{("bf16", "qwen2-audio", s, None): ADAM | {"model.dtype": "bfloat16"} for s in STAGES},
    ("bf16", "composed", 3, None): ADAM | {"model.dtype": "bfloat16"},
}
THREE_RANKS = {
    **{("sgd", b, s, 3): EXACT | {"resources.micro_batch_size": 3} for b in BACKBONES for s in STAGES},
    ("adam", "composed", 3, None): ADAM,
}
CASES = [(2, *case) for case in TWO_RANKS] + [(3, *case) for case in THREE_RANKS]


def cases(kind):
    return pytest.mark.parametrize("case", [case for case in CASES if case[1] == kind], ids=str)


def label_excess(session):
    """[utterances, labels]: P(label | the utterance's cell) / P(label | its language), from the counts plus one."""
    cells, targets = session.train.cells, session.train.examples.targets

    def shares(keys):
        counts = np.array([np.bincount(targets[keys == key], minlength=4) + 1 for key in keys])
        return counts / counts.sum(axis=1, keepdims=True)

    return torch.tensor(shares(cells.index) / shares(cells.language), dtype=torch.float32)


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.fixture(scope="module")
def settings(tiny):
    def of(size, *case):
        layout = {"resources.workers_per_trial": size, "resources.zero_stage": case[2]}
        return tiny(case[1]) | layout | (TWO_RANKS if size == 2 else THREE_RANKS)[case]

    return of


@pytest.fixture(scope="module")
def measured(settings, tiny, tmp_path_factory):
    stage_3 = {"resources.workers_per_trial": 2, "resources.zero_stage": 3, "model.gradient_checkpointing": True}
    reloads = {backbone: tiny(backbone) | stage_3 for backbone in RELOADED}
    for reload_settings in reloads.values():
        prepared_session(spec_with(reload_settings))  # with a warm cache, the ranks load no encoder before their model
    results = {}
    for size, group in ((2, TWO_RANKS), (3, THREE_RANKS)):
        work = {case: settings(size, *case) for case in group}
        job = ("on_two_ranks", (reloads, work)) if size == 2 else ("under_deepspeed", work)
        ranks = on_ranks(size, f"tests.training.updates:{job[0]}", job[1], tmp_path_factory.mktemp("ranks"))
        results |= {(size, case) if case == "left" else (size, *case): [r[case] for r in ranks] for case in ranks[0]}
    return results


def test_under_stage_3_every_backbone_loads_again_and_its_old_model_is_freed(measured):
    assert [list(rank.values()) for rank in measured[2, "left"]] == [[[0, 0, 0]] * len(RELOADED)] * 2


@pytest.fixture(scope="module")
def by_autograd(tiny):
    """The update from the objective as it is written, on the whole batch in one graph."""
    updates = {}
    for backbone in BACKBONES:
        spec = spec_with(tiny(backbone) | EXACT)
        session = prepared_session(spec)
        examples, cells, parameters = session.train.examples, session.train.cells, session.engine.network.trainable()
        session.engine.load(lively_state(session, spec))
        for name, rows in batches(session).items():
            excess, targets = label_excess(session)[rows], torch.tensor(examples.targets[rows])
            logits = session.engine.network(examples.batch(rows)) + 4 * excess.log()
            losses = (
                torch.nn.functional.cross_entropy(logits, targets, reduction="none") / excess[range(len(rows)), targets]
            )
            pairs = [
                [(cells.language[rows] == language) & (cells.group[rows] == g) for g in (0, 1)] for language in (0, 1)
            ]
            gaps = [(losses[a].mean() - losses[b].mean()).abs() for a, b in pairs if a.any() and b.any()]
            assert gaps or name == "one row"
            gradients = torch.autograd.grad(losses.mean() + 2.0 * max(gaps, default=0) ** 2, list(parameters.values()))
            updates[backbone, name] = -flat(dict(zip(parameters, gradients, strict=True)))
    return updates


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("micro_batch", [None, 5, 1])
def test_one_process_follows_autograd_under_any_accumulation(tiny, by_autograd, backbone, micro_batch):
    spec = spec_with(tiny(backbone, resources__micro_batch_size=micro_batch) | EXACT)
    for name, update in sgd_updates(prepared_session(spec), spec).items():
        assert distance(update, by_autograd[backbone, name]) < 1e-4, name


@pytest.mark.parametrize("backbone", BACKBONES)
def test_these_batches_would_show_a_missing_penalty_and_give_a_rank_one_gender(tiny, by_autograd, backbone):
    spec = spec_with(tiny(backbone, resources__workers_per_trial=2) | EXACT | {"objective.lambda": 0})
    session = prepared_session(spec)
    assert distance(sgd_updates(session, spec)["full"], by_autograd[backbone, "full"]) > 0.1
    for off in ({"objective.logit_adjustment": 0}, {"objective.reweigh": False}):
        without = spec.with_settings(EXACT | off)
        assert distance(sgd_updates(session, without)["full"], by_autograd[backbone, "full"]) > 0.002  # 20 tolerances
    parts = Layout.of(16, spec.resources).cut(batches(session)["by gender"], session.train.examples.lengths)
    assert [set(session.train.cells.group[part]) for part in parts] == [{0}, {1}]


@cases("sgd")
def test_every_zero_stage_follows_autograd(measured, by_autograd, case):
    for rank in measured[case]:
        for name in BATCHES:
            assert distance(rank[name], by_autograd[case[2], name]) < 1e-4, name


@cases("own")
def test_an_objective_of_the_users_own_follows_autograd(measured, settings, case):
    spec = spec_with(settings(*case))
    session = prepared_session(spec)
    session.engine.load(lively_state(session, spec))
    examples, cells, parameters = session.train.examples, session.train.cells.index, session.engine.network.trainable()
    for name, rows in batches(session).items():
        right = session.engine.network(examples.batch(rows))[range(len(rows)), examples.targets[rows]]
        losses = -((1 - right.exp()) ** 2) * right
        worst = max(losses[cells[rows] == cell].mean() for cell in set(cells[rows]))
        gradients = torch.autograd.grad(0.7 * losses.mean() + 0.3 * worst, list(parameters.values()))
        for rank in measured[case]:
            assert distance(rank[name], -flat(dict(zip(parameters, gradients, strict=True)))) < 1e-4, name


@cases("adam")
def test_adam_with_dropout_and_clipping_matches_one_process_and_resumes_exactly(measured, settings, case):
    spec = spec_with(settings(*case))
    alone = adam_results(prepared_session(spec), spec)
    for rank in measured[case]:
        assert torch.equal(rank["resumed"], rank["straight"])
        assert distance(rank["straight"], alone["straight"]) < 2e-3
        assert rank["scores"].shape == (101, 4)
        np.testing.assert_allclose(rank["scores"], alone["scores"], atol=1e-4)


@cases("bf16")
def test_bfloat16_trains_the_same_way_and_resumes_exactly(measured, settings, case):
    spec = spec_with(settings(*case) | {"model.dtype": "float32"})
    exact = adam_results(prepared_session(spec), spec)
    for rank in measured[case]:
        assert torch.equal(rank["resumed"], rank["straight"])
        assert torch.cosine_similarity(rank["straight"], exact["straight"], dim=0) > 0.7


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_stage_3_shards_the_weights_as_they_load(measured, tiny, size, backbone):
    network = prepared_session(spec_with(tiny(backbone))).engine.network
    whole, trainable = resident_bytes(network), 4 * sum(weight.numel() for weight in network.trainable().values())
    for rank in measured[size, "sgd", backbone, 3, 3]:
        assert rank["bytes at load"] <= 1.02 * (whole - trainable) / size + trainable
    assert measured[size, "sgd", backbone, 2, 3][0]["bytes at load"] == whole


@pytest.mark.thorough
def test_stage_3_releases_the_large_weights_of_a_published_model_and_trains_as_one_process_does(tiny, tmp_path):
    from deepspeed.runtime.zero.config import DeepSpeedZeroConfig

    settings = tiny("qwen2-audio") | save_as_published(tmp_path / "model") | ADAM
    # At this rank some of LoRA's own weights are large too.
    settings |= {"model.lora.r": 63, "model.gradient_checkpointing": True}
    settings |= {"resources.workers_per_trial": 2, "resources.zero_stage": 3}
    # Or a model this small would stay gathered from its forward pass to its backward one, as a real one cannot.
    settings["resources.deepspeed"] = {"zero_optimization": {"stage3_max_reuse_distance": 0}}
    session = prepared_session(spec := spec_with(settings))
    alone, threshold = adam_results(session, spec), DeepSpeedZeroConfig().param_persistence_threshold
    large = {name for name, weight in session.engine.network.named_parameters() if weight.numel() > threshold}
    assert {"lora_" in name for name in large} == {True, False}
    work = {dtype: settings | {"model.dtype": dtype} for dtype in ("float32", "bfloat16")}
    for rank in on_ranks(2, "tests.training.updates:under_deepspeed", work, tmp_path):
        for found in rank.values():
            assert large <= found["released"] and torch.equal(found["resumed"], found["straight"])
        assert distance(rank["float32"]["straight"], alone["straight"]) < 2e-3
        np.testing.assert_allclose(rank["float32"]["scores"], alone["scores"], atol=1e-4)
        assert torch.cosine_similarity(rank["bfloat16"]["straight"], alone["straight"], dim=0) > 0.7


@pytest.mark.parametrize("backbone", BACKBONES)
def test_both_passes_of_a_step_see_the_same_dropout_masks(tiny, backbone):
    spec = spec_with(tiny(backbone) | EXACT | {"model.lora.dropout": 0.5, "resources.micro_batch_size": 4})
    session = prepared_session(spec)
    engine, state, outputs = session.engine, lively_state(session, spec), []
    engine.load(state)
    engine.network.train().register_forward_hook(lambda module, inputs, output: outputs.append(output.detach()))
    position = TrainerState(spec)
    for _ in range(2):
        train_step(engine, spec, session.train.examples, session.train.cells, np.arange(16), position, 0.0)
    first, second, next_step = torch.cat(outputs[:4]), torch.cat(outputs[4:8]), torch.cat(outputs[8:12])
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)
    assert (first - next_step).abs().max() > 1e-2


def test_over_the_whole_vocabulary_the_offsets_move_the_labels_logits_alone(tiny):
    session = prepared_session(spec_with(tiny(model__answer_loss="vocabulary")))
    batch, offsets = session.train.examples.batch(range(5)), torch.linspace(-2, 2, 20).view(5, 4)
    plain = session.engine.network.eval()(batch).exp()
    moved = plain * offsets.exp()
    expected = moved / (moved.sum(dim=1) + 1 - plain.sum(dim=1))[:, None]
    torch.testing.assert_close(session.engine.network(replace(batch, offsets=offsets)), expected.log())
