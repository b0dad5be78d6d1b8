"""The probes' numerics, on made features. scikit-learn and autograd are the oracles."""

import contextlib
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from examples.focal import Focal
from raysearch.config.loading import load_spec
from raysearch.corpus.folds import REFIT
from raysearch.corpus.utterances import Utterance, Window
from raysearch.probes import features
from raysearch.probes.cross_validation import CrossValidator
from raysearch.probes.features import Selection
from raysearch.probes.optimiser import STEPS, ProbeOptimiser

LABELS = ["anger", "fear", "joy"]
ERM = {"objective.mode": "fixed", "objective.lambda": 0}


class MadeCache:
    """Three layers. Each clip has a mean and a deviation."""

    has_spread = True
    layers = 3

    def __init__(self, rows):
        self.rows = rows

    def get(self, clip):
        return self.rows[int(clip.digest)].reshape(2, -1)


def made_corpus(size=600, width=60, voices=0.0, seed=0):
    """Men seldom show the first label, and their features are noisier."""
    random = np.random.default_rng(seed)
    speakers = np.arange(size) % 12
    is_male = speakers % 2 == 1
    targets = random.integers(0, 3, size)
    targets[is_male & (targets == 0) & (random.random(size) < 0.8)] = 1
    rows = (
        0.3 * random.normal(size=(3, width))[targets] + random.normal(size=(size, width)) * (1 + is_male / 2)[:, None]
    )
    rows += voices * random.normal(size=(12, width))[speakers] + 5
    utterances = [
        Utterance(
            str(row),
            "",
            LABELS[targets[row]],
            "male" if is_male[row] else "female",
            ("de", "en")[row // 12 % 2],
            f"s{speakers[row]}" if voices else "",
            digest=str(row),
            seconds=1,
        )
        for row in range(size)
    ]
    return utterances, speakers // 4 + 1, MadeCache(rows.astype(np.float32))


def probe(**settings):
    named = {key.replace("__", "."): value for key, value in settings.items()}
    return load_spec({"model": {"backbone": "probe"}}, ERM | named)


@contextlib.contextmanager
def validating(utterances, folds, cache):
    with contextlib.closing(CrossValidator(utterances, folds, LABELS, probe(), cache)) as validator:
        yield validator


@pytest.fixture(scope="module")
def corpus():
    return made_corpus()


@pytest.fixture(scope="module")
def validator(corpus):
    with validating(*corpus) as validator:
        validator.fit([probe()])
        yield validator


def objective_by_autograd(validator, fold, objective, weights, decay):
    """The documented formula, written without the weights that the product derives from it."""
    rows, settings, cells = fold.training.rows, objective.settings, validator.clips.cells
    targets, language, group = validator.clips.targets[rows], cells.language[rows], cells.group[rows]
    counts = cells.take(rows).label_counts(targets, len(LABELS))
    logits = torch.from_numpy(fold.training_inputs).double() @ weights.T
    logits = logits + torch.from_numpy(settings.logit_offsets(counts)[language, group])
    losses = objective.losses(logits.log_softmax(dim=1), torch.from_numpy(targets).long())
    losses = losses * torch.from_numpy(settings.label_weights(counts)[language, group, targets])

    def gap_among(members):
        return (losses[members & (group == 0)].mean() - losses[members & (group == 1)].mean()).abs()

    if isinstance(objective, Focal):
        worst = max(losses[(language == row) & (group == column)].mean() for row in (0, 1) for column in (0, 1))
        value = (1 - settings.worst_share) * losses.mean() + settings.worst_share * worst
    else:
        classes = [targets == label for label in range(3)] if objective.by_class else [targets >= 0]
        gap = max(sum(gap_among((language == row) & part) for part in classes) / len(classes) for row in (0, 1))
        value = losses.mean() + objective.lambda_ * gap**settings.power
    return value + decay * 60 / len(rows) * weights[:, :-1].square().sum()


OBJECTIVES = {
    "ERM": {},
    "p = 1": {"objective__lambda": 0.7, "objective__power": 1},
    "p = 2, corrected": {"objective__lambda": 3, "objective__logit_adjustment": 1, "objective__reweigh": True},
    "within classes": {"objective__lambda": 0.5, "objective__power": 1.5, "objective__gap_within": "class"},
    "within classes, p = 2": {"objective__lambda": 5, "objective__gap_within": "class"},
}


def objectives():
    return [probe(**settings).new_objective() for settings in OBJECTIVES.values()] + [Focal(Focal.Settings())]


def test_the_gradient_of_each_objective_is_autograds(validator, corpus):
    fold = validator.fold(Selection.of(probe().model, corpus[2]), 1)
    optimiser = ProbeOptimiser(fold.training, fold.training_inputs, objectives(), [0.2] * len(objectives()))
    start = np.random.default_rng(1).normal(0, 0.1, optimiser.weights.shape).astype(np.float32)
    for objective, weights, found in zip(optimiser.objectives, start, optimiser.gradient(start), strict=True):
        given = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
        objective_by_autograd(validator, fold, objective, given, 0.2).backward()
        np.testing.assert_allclose(found, given.grad, atol=2e-5)


def test_the_steps_come_close_to_each_objectives_minimum(validator, corpus):
    fold = validator.fold(Selection.of(probe().model, corpus[2]), 1)
    optimiser = ProbeOptimiser(fold.training, fold.training_inputs, objectives(), [0.2] * len(objectives()))
    for _ in range(STEPS):
        optimiser.step()
    for objective, weights in zip(optimiser.objectives, optimiser.weights, strict=True):
        given = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
        at_zero = objective_by_autograd(validator, fold, objective, torch.zeros_like(given), 0.2).item()
        values, adam = [], torch.optim.Adam([given], lr=0.003)
        for _ in range(150):
            adam.zero_grad()
            value = objective_by_autograd(validator, fold, objective, given, 0.2)
            value.backward()
            adam.step()
            values.append(value.item())
        assert values[0] - min(values) < 0.1 * (at_zero - min(values))


def uncalibrated(fitted):
    """The probabilities before the one temperature, which all folds share and which changes no answer."""
    return torch.tensor(fitted.scores * fitted.temperature).softmax(dim=1).numpy()


@pytest.mark.parametrize("decay", [0.1, 0.4])
def test_erm_is_scikit_learns_regression_out_of_fold_and_refitted(validator, corpus, decay):
    utterances, folds, cache = corpus
    (fitted,) = validator.fit([probe(model__probe__decay=decay)], refit=True)
    standard, labels = StandardScaler().fit_transform(cache.rows), np.array([u.label for u in utterances])

    def oracle(rows):
        return LogisticRegression(C=1 / (2 * decay * 60), tol=1e-8).fit(standard[rows], labels[rows])

    for fold in (1, 2, 3):
        expected = oracle(folds != fold).predict_proba(standard[folds == fold])
        np.testing.assert_allclose(uncalibrated(fitted)[folds == fold], expected, atol=0.03)
    mean, weight, bias = (fitted.buffers[f"linear_head.{name}"] for name in ("mean", "weight", "bias"))
    refitted = torch.from_numpy(((cache.rows - mean) @ weight.T + bias) * fitted.temperature).softmax(dim=1)
    np.testing.assert_allclose(refitted, oracle(folds > 0).predict_proba(standard), atol=0.03)


def test_a_folds_labels_do_not_reach_its_own_answers(validator, corpus):
    utterances, folds, cache = corpus
    changed = [replace(u, label="joy") if fold == 1 else u for u, fold in zip(utterances, folds, strict=True)]
    specs = [probe(objective__lambda=0.5, objective__logit_adjustment=1)]
    with validating(changed, folds, cache) as other:
        before, after = (uncalibrated(source.fit(specs)[0]) for source in (validator, other))
    np.testing.assert_allclose(before[folds == 1], after[folds == 1], atol=1e-5)
    assert not np.allclose(before[folds == 2], after[folds == 2], atol=0.05)


def test_a_probe_hears_only_its_layers_and_pooling(validator):
    (fitted,) = validator.fit([probe(model__probe__layers="upper", model__probe__pooling="mean")], refit=True)
    is_heard = np.abs(fitted.buffers["linear_head.weight"]).reshape(3, 2, 3, -1).any(axis=(0, 3))
    assert is_heard.tolist() == [[False, True, True], [False, False, False]]


def test_an_adaptive_lambda_follows_the_gap_out_of_fold_up_to_its_limit(validator):
    def ended(**settings):
        return validator.fit([probe(objective__mode="adaptive", **settings)])[0]

    met, free, capped = ended(objective__epsilon=5), ended(), ended(objective__lambda_max=0.01)
    assert (met.objective.lambda_, capped.objective.lambda_) == (0, 0.01) and free.objective.lambda_ > 0.1
    np.testing.assert_allclose(met.scores, validator.fit([probe()])[0].scores, atol=1e-6)
    assert not np.allclose(met.scores, free.scores, atol=1e-3)


def test_a_probe_is_the_same_alone_and_among_others(validator):
    specs = [probe(**settings) for settings in OBJECTIVES.values()]
    for spec, together in zip(specs, validator.fit(specs), strict=True):
        np.testing.assert_allclose(validator.fit([spec])[0].scores, together.scores, atol=1e-3)


def test_a_recording_of_many_windows_counts_once(validator, corpus):
    utterances, folds, cache = corpus
    tripled = [replace(u, windows=(Window(0, 16000, u.digest),) * 3) for u in utterances[:100]] + utterances[100:]
    copied = [*utterances, *utterances[:100], *utterances[:100]]
    specs = [probe(objective__logit_adjustment=1)]
    once = validator.fit(specs)[0].scores

    def distance(listed, listed_folds):
        with validating(listed, listed_folds, cache) as other:
            return np.abs(np.exp(other.fit(specs)[0].scores[: len(once)]) - np.exp(once)).mean()

    assert distance(tripled, folds) < distance(copied, np.concatenate([folds, folds[:100], folds[:100]])) / 5


def test_what_tells_the_training_speakers_apart_is_discounted(monkeypatch):
    utterances, _, cache = made_corpus(width=600, voices=0.5)
    monkeypatch.setattr(features, "COMPONENTS", 600)

    def spread_between_speakers(listed):
        with validating(listed, np.full(len(listed), REFIT), cache) as validator:
            weight = validator.fit([probe()], refit=True)[0].buffers["linear_head.weight"]
        speakers = np.arange(len(listed)) % 12
        return np.std([(cache.rows[speakers == speaker] @ weight.T).mean(axis=0) for speaker in range(0, 12, 2)], 0)

    nameless = [replace(utterance, speaker="") for utterance in utterances]
    assert spread_between_speakers(utterances).sum() < spread_between_speakers(nameless).sum()


def test_every_clip_is_used_while_memory_holds_only_a_chunk_of_the_features(monkeypatch):
    utterances, folds, cache = made_corpus(size=3000, width=3000)
    monkeypatch.setattr(features, "COMPONENTS", 32)
    monkeypatch.setattr(features, "SKETCHED_DIRECTIONS", 48)
    monkeypatch.setattr(features, "CHUNK_BYTES", 2**20)
    tracemalloc.start()
    with validating(utterances, folds, cache) as validator:
        (fitted,) = validator.fit([probe()], refit=True)
        refit = validator.fold(Selection.of(probe().model, cache), REFIT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(refit.training.rows) == len(utterances)
    assert peak < cache.rows.nbytes / 3
    assert peak < 2 * features.memory_for_probes(3000, 3000, 1, 3, 3)
    assert np.mean(np.take(LABELS, fitted.scores.argmax(axis=1)) == [u.label for u in utterances]) > 0.95
