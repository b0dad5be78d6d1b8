import itertools
import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch

from raysearch import workflows
from raysearch.config.spec import SEARCHABLE_KEYS
from raysearch.errors import TrainingError, UserError
from raysearch.runs.folder import RunFolder
from raysearch.training.batches import epoch_batches
from raysearch.training.step import learning_rate
from tests.support.ranks import on_ranks
from tests.support.sessions import as_flags, prepared_session, spec_with


@pytest.fixture
def train(tiny, spec_path, tmp_path):
    def run(name="run", on_checkpoint=lambda row: None, **settings):
        return workflows.train(spec_path, tmp_path / name, tiny(**settings), on_checkpoint=on_checkpoint)["evaluations"]

    return run


def figures(rows):
    return [
        {key: value for key, value in row.items() if key not in ("seconds", "dev_seconds", "recorded")} for row in rows
    ]


def test_it_learns_and_each_checkpoint_holds_what_its_record_says(train, tmp_path, manifest):
    rows = train(train__epochs=5)
    assert max(row["wf1"] for row in rows) > 55  # guessing scores 25
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4, 5]
    index = pq.read_table(tmp_path / "run/checkpoints.parquet").to_pylist()
    assert [{key: row[key] for key in rows[0]} for row in index] == rows
    second = rows[1]
    stored = workflows.metrics(tmp_path / "run/checkpoints" / second["checkpoint"] / "predictions.parquet")
    again = workflows.evaluate(tmp_path / "run", manifest, checkpoint=second["checkpoint"], split="dev")
    for found in (stored, again):
        assert (found["count"], found["wf1"], found["avg_gap"]) == (101, second["wf1"], second["avg_gap"])
    assert {path.suffix for path in (tmp_path / "run").rglob("*") if path.is_file()} == {
        ".json",
        ".parquet",
        ".safetensors",
        ".csv",
    }
    assert not list((tmp_path / "run").rglob("state.safetensors"))


def test_lambda_0_is_a_plain_training_loop(train, tiny, tmp_path):
    settings = {"objective__mode": "fixed", "objective__lambda": 0, "model__lora__dropout": 0, "train__epochs": 1}
    train(**settings, train__learning_rate=0.003)
    spec = spec_with(tiny(**settings))
    session = prepared_session(spec)
    session.engine.load(session.first_state(spec))
    network, examples = session.engine.network, session.train.examples
    optimizer = torch.optim.AdamW(network.trainable().values(), lr=0.003, weight_decay=0.01)
    for rows in epoch_batches(session.train.cells.index, 16, seed=0, epoch=0):
        optimizer.zero_grad()
        torch.nn.functional.nll_loss(network(examples.batch(rows)), torch.tensor(examples.targets[rows])).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    saved = safetensors.torch.load_file(tmp_path / "run/checkpoints/t000-e01/adapter/speech.safetensors")
    torch.testing.assert_close(
        saved["projector.linear.weight"], network.parts.projector.linear.weight, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("dev_gap", "key", "scale"), [("loss", "loss_gap", 1), ("avg", "avg_gap", 100)])
def test_adaptive_lambda_starts_at_0_and_follows_the_dev_gap(train, dev_gap, key, scale):
    rows = train(objective__dev_gap=dev_gap, objective__step_size=0.5, objective__epsilon=0.001)
    expected = [0.0]
    for row in rows[:-1]:
        expected.append(expected[-1] + 0.5 * (row[key] / scale - 0.001))
    assert [row["lambda"] for row in rows] == pytest.approx(expected)
    assert rows[-1]["lambda"] > 0


def test_patience_counts_evaluations_that_add_nothing_to_the_trials_front(train):
    rows = train(train__learning_rate=1e-12, train__patience=2, train__eval_every=2, train__epochs=9)
    assert [(row["step"], row["stop"]) for row in rows] == [(2, None), (4, None), (6, "patience")]


@pytest.mark.parametrize("mode", ["adaptive", "group_dro"])
def test_interrupted_equals_uninterrupted(train, mode):
    settings = {
        "objective__mode": mode,
        "objective__dro_step_size": 0.5,
        "train__eval_every": 3,
        "train__schedule": "cosine",
        "train__weight_average": 0.8,
        "objective__logit_adjustment": 1,
    }

    def interrupt(row):
        if row["evaluation"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("cut", interrupt, **settings)
    trained = []
    assert figures(train("cut", trained.append, **settings)) == figures(train("whole", **settings))
    assert [row["evaluation"] for row in trained] == [3, 4, 5]


def test_each_mode_trains_differently_on_groups_with_many_values(train):
    modes = ("fixed", "adaptive", "balanced", "group_dro")
    last = [
        train(mode, objective__mode=mode, objective__dro_step_size=0.5, data__group=["gender", "age"])[-1]
        for mode in modes
    ]
    assert len({round(row["dev_loss"], 4) for row in last}) == 4
    assert all(row["avg_gap"] > 0 for row in last)


def test_divergence_is_an_error_and_leaves_no_checkpoint(train, tmp_path):
    with pytest.raises(TrainingError, match="not finite"):
        train(train__learning_rate=1e30)
    assert RunFolder.open(tmp_path / "run").checkpoints() == []


def test_schedules():
    def rates(schedule):
        settings = {"train.learning_rate": 1, "train.warmup_steps": 2, "train.schedule": schedule}
        return [learning_rate(spec_with(settings).train, step, 6) for step in range(6)]

    assert rates("constant") == [0.5, 1, 1, 1, 1, 1]
    assert rates("linear") == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert rates("cosine") == pytest.approx([0.5, 1, 1, 0.854, 0.5, 0.146], abs=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("opened", [os.openpty, os.pipe], ids=["terminal", "pipe"])
def test_train_stops_at_a_breakpoint_and_imports_neither_ray_nor_deepspeed(tiny, spec_path, tmp_path, opened):
    program = """
import sys
from raysearch.cli import main
from raysearch.training import fit
step = fit.train_step
fit.train_step = lambda *arguments: (breakpoint(), step(*arguments))[1]
main(sys.argv[1:])
"""
    flags = as_flags(tiny(train__epochs=1, train__batch_size=100))
    typed = "p len(rows), type(engine).__name__\ncontinue\n"
    command = [sys.executable, "-X", "importtime", "-c", program, "train", spec_path, "--out", tmp_path / "run", *flags]
    reader, writer = opened()
    with subprocess.Popen(["cat"], stdin=reader, stdout=subprocess.PIPE, text=True) as screen:
        with os.fdopen(reader), os.fdopen(writer, "w") as stdout:
            done = subprocess.run(command, input=typed, text=True, stdout=stdout, stderr=subprocess.PIPE, timeout=300)
        shown = screen.communicate()[0]
    assert done.returncode == 0, done.stderr[-2000:]
    assert "1 of 1 trials done" in shown
    answer, is_terminal = "(67, 'TorchEngine')", opened is os.openpty
    assert (answer in shown, answer in done.stderr) == (is_terminal, not is_terminal)  # a pipe gets only the result
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "torch" in imported and not imported & {"ray", "deepspeed", "optuna"}


@pytest.fixture(scope="module")
def each_key_changed(tiny, models, tmp_path_factory):
    """For every key that can be searched: a trial, the same with that key changed, and that again on a new worker."""
    tmp_path = tmp_path_factory.mktemp("keys")
    from tests.support.tiny_models import save_composed, save_qwen2_audio

    other, qwen = save_composed(tmp_path / "other"), models["qwen2-audio"]
    multimodal, fixed = {"model.modality": "multimodal"}, {"objective.mode": "fixed"}
    from_probe = {"model.linear_head": "start", "model.encoder_layers": "all"}
    reading = from_probe | multimodal | {"model.probe.words_weight": 1}
    # Each key: the value to try, and the settings under which it acts.
    changes = {
        "model.backbone": ("voxtral", qwen),
        "model.name": (save_qwen2_audio(tmp_path / "qwen")["model.name"], qwen),
        "model.encoder": (other["model.encoder"], {}),
        "model.lm": (other["model.lm"], {}),
        "model.encoder_layers": ("all", {}),
        "model.window_seconds": (2, models["classifier"]),
        "model.load_in_4bit": (True, models["wide"]),
        "model.lora.targets": ("q_proj,v_proj", {}),
        "model.linear_head": ("start", {}),
        "model.probe.decay": (1, from_probe),
        "model.probe.layers": ("last", from_probe),
        "model.probe.pooling": ("mean", from_probe),
        "model.probe.encoder_of": ("classifier", {}),
        "model.probe.words_weight": (1, from_probe | multimodal),
        "model.probe.speech_weight": (0.3, reading),
        "model.probe.words_layers": (3, reading),
        "model.probe.words_language": ("en", reading),
        "model.lm_layers": (1, {}),
        "model.audio_tokens": (2, {}),
        "model.modality": ("multimodal", {}),
        "model.prompt": ("Mood:", {}),
        "model.max_transcript_tokens": (1, multimodal),
        "model.answer_loss": ("vocabulary", {}),
        "model.answer_spelling": ("shortest", {}),
        "model.dtype": ("bfloat16", {}),
        "model.gradient_checkpointing": (True, {}),
        "model.train_projector": (True, qwen),
        "model.train_encoder": (True, {}),
        "model.lora.r": (2, {}),
        "model.lora.alpha": (4, {}),
        "model.lora.dropout": (0.3, {"model.lora.dropout": 0}),
        "train.epochs": (3, {}),
        "train.batch_size": (8, {}),
        "train.learning_rate": (0.001, {}),
        "train.weight_decay": (0.5, {}),
        "train.max_grad_norm": (0, {}),
        "train.optimizer": ("sgd", {}),
        "train.schedule": ("linear", {}),
        "train.warmup_steps": (2, {}),
        "train.gender_swap": (0.5, multimodal),
        "train.copies": (1, {}),
        "train.eval_every": (1, {}),
        "train.patience": (1, {"train.learning_rate": 1e-12, "train.epochs": 3}),
        "train.seed": (1, {}),
        "train.weight_average": (0.5, {}),
        "objective.logit_adjustment": (2, {}),
        "objective.reweigh": (True, {}),
        "objective.target_shares": ("fullest", {"objective.reweigh": True}),
        "objective.mode": ("balanced", {}),
        "objective.branch_at": (0.5, fixed),
        "objective.lambda": (3, fixed),
        "objective.gap_within": ("class", fixed),
        "objective.epsilon": (5, {}),
        "objective.lambda_max": (0.001, {}),
        "objective.power": (1, {}),
        "objective.step_size": (0.1, {}),
        "objective.dev_gap": ("avg", {}),
        "objective.dro_step_size": (1, {"objective.mode": "group_dro"}),
    }
    assert changes.keys() == set(SEARCHABLE_KEYS)
    pairs = {key: (context, context | {key: value}) for key, (value, context) in changes.items()}
    pairs["model.backbone"] = (qwen, models["voxtral"])
    settings = tiny(train__epochs=2, train__batch_size=10, objective__epsilon=0)
    (results,) = on_ranks(1, "tests.training.reuse:used_and_new", (settings, pairs, tmp_path), tmp_path)
    return results


def test_for_every_searchable_key_a_used_worker_equals_a_new_one(each_key_changed):
    idle = (  # for this model, on a corpus that has its transcripts
        "model.gradient_checkpointing",
        "model.probe.encoder_of",
        "model.probe.words_language",
        "model.answer_spelling",
    )
    for key, (before, used, new) in each_key_changed.items():
        assert used == new, key
        has_acted = [row[2:] for row in used] != [row[2:] for row in before]
        assert has_acted == (key not in idle), key


def test_whichever_key_is_changed_other_weights_have_another_sharing_key(each_key_changed):
    shared = set()
    for key, (before, after, _) in each_key_changed.items():
        for (_, stretch, *outcome), (_, other_stretch, *other_outcome) in itertools.product(before, after):
            if stretch == other_stretch:
                assert outcome == other_outcome, key
                shared.add(key)
    assert {"objective.epsilon", "train.epochs"} <= shared and "objective.lambda" not in shared


@pytest.mark.thorough
def test_a_run_whose_corpus_has_moved_is_resumed_and_confirmed(tiny, spec_path, manifest, tmp_path, monkeypatch):
    def interrupt(task, done, total):
        if task == "Evaluating":
            raise KeyboardInterrupt

    corpus, run = shutil.copytree(manifest.parent, tmp_path / "first"), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        workflows.train(spec_path, run, tiny(data__manifest=corpus / manifest.name), on_progress=interrupt)
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cold"))
    corpus = corpus.rename(tmp_path / "second")
    assert workflows.train(spec_path, run, tiny(data__manifest=corpus / manifest.name))["state"] == "finished"
    corpus = corpus.rename(tmp_path / "third")
    with pytest.raises(UserError, match="--root"):
        workflows.confirm(run, max_gap=99)
    assert workflows.confirm(run, max_gap=99, root=corpus)["tested"]
