import threading
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from raysearch.config.sections import Data, Resources
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.manifest import read_manifest
from raysearch.corpus.synthetic import EMOTIONS, synthesise_corpus
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features import audio, decoded
from raysearch.features.cache import FeatureCache
from raysearch.parallel import in_threads
from raysearch.training.batches import Layout, epoch_batches
from tests.support.corpus import tone, write_wav
from tests.support.sessions import spec_with, utterances_of


def clips(folder, pitches):
    paths = [write_wav(folder / f"{index}.wav", tone(hertz)) for index, hertz in enumerate(pitches)]
    return [clip.utterance for clip in inspect_clips([Utterance(str(p), str(p), "a") for p in paths], Data())]


def test_an_interrupted_fill_goes_on_and_nothing_is_encoded_twice(tmp_path):
    utterances, cache, calls = clips(tmp_path, range(300, 310)), FeatureCache({"test": str(tmp_path)}), []

    def encode(samples):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return samples[:6].reshape(3, 2)

    with pytest.raises(KeyboardInterrupt):
        cache.fill(utterances, lambda: partial(map, encode))
    cache.fill(utterances, lambda: partial(map, encode))
    assert len(calls) == 11
    cache.fill(clips(tmp_path / "moved", range(300, 310)), lambda: pytest.fail("the encoder was loaded"))
    np.testing.assert_allclose(cache.get(utterances[0]).ravel(), tone(300)[:6], atol=1e-4)
    FeatureCache({"another": str(tmp_path)}).fill(utterances[:1], lambda: partial(map, encode))
    assert len(calls) == 12


@pytest.mark.parametrize(
    ("damage", "encoded"),
    [
        (lambda content: content[:4], 2),
        (lambda content: content[:-9], 2),
        (lambda content: bytes(len(content)), 2),
        (lambda content: content[:140] + bytes(4) + content[144:], 2),
        (lambda content: content[:20] + b"(((" + content[23:], 2),
        (lambda content: bytes(4), 2),
        (lambda content: content, 1),
    ],
)
def test_a_damaged_entry_is_computed_again(tmp_path, damage, encoded):
    (utterance,), calls = clips(tmp_path, [300]), []
    for _ in range(2):
        cache = FeatureCache({"test": str(tmp_path)})
        cache.fill([utterance], lambda: partial(map, lambda samples: calls.append(1) or samples[:6].reshape(3, 2)))
        np.testing.assert_allclose(cache.get(utterance).ravel(), tone(300)[:6], atol=1e-4)
        (path,) = cache.folder.glob("*/*.npy")
        path.write_bytes(damage(path.read_bytes()))
    assert len(calls) == encoded


def test_audio_that_changed_after_the_check_is_not_cached_under_its_old_name(tmp_path):
    utterances = clips(tmp_path, [300])
    write_wav(tmp_path / "0.wav", tone(900))
    with pytest.raises(UserError, match=r"\.wav.*changed"):
        FeatureCache({"test": str(tmp_path)}).fill(utterances, lambda: partial(map, np.atleast_2d))


def test_the_fill_takes_what_the_check_has_decoded_in_the_order_of_its_length(tmp_path, monkeypatch):
    paths = [write_wav(tmp_path / f"{n}.wav", tone(seconds=n / 10)) for n in (5, 2, 9, 3)]
    heard, listen, decodings = [], audio.listen, []
    monkeypatch.setattr(audio, "listen", lambda *given: decodings.append(given[0]) or listen(*given))
    for limit, again in ((decoded.MAX_KEPT_BYTES, 0), (0, 4)):
        monkeypatch.setattr(decoded, "MAX_KEPT_BYTES", limit)
        cache = FeatureCache({"test": f"{tmp_path} {limit}"})
        with decoded.decoding_once(tmp_path / "kept"):
            utterances = [c.utterance for c in inspect_clips([Utterance(str(p), str(p), "a") for p in paths], Data())]
            heard.clear(), decodings.clear()
            cache.fill(utterances, lambda: partial(map, lambda samples: heard.append(len(samples)) or samples[None]))
        assert (heard, len(decodings)) == ([3200, 4800, 8000, 14400], again)
        np.testing.assert_array_equal(cache.get(utterances[0])[0], listen(paths[0], 30).samples)
    assert list((tmp_path / "kept").iterdir()) == []


def test_batches_hold_every_utterance_once_and_each_cell_in_its_share():
    cell = np.repeat([0, 1, 2], [900, 90, 13])
    batches = epoch_batches(cell, 64, seed=0, epoch=0)
    assert sorted(np.concatenate(batches)) == list(range(1003))
    for rows in batches:
        assert np.abs(np.bincount(cell[rows], minlength=3) - len(rows) * np.bincount(cell) / 1003).max() < 2
    assert set(batches[0]) != set(epoch_batches(cell, 64, seed=0, epoch=1)[0])


@pytest.mark.parametrize("workers", [1, 2, 3, 7, 100])
@pytest.mark.parametrize("limit", [None, 1, 5, 200])
def test_any_worker_count_gets_equally_many_micro_batches_within_the_limit(workers, limit):
    layout = Layout.of(64, Resources(workers_per_trial=workers, micro_batch_size=limit))
    for size in (64, 13, 1):
        parts = layout.cut(np.arange(size), np.arange(64))
        assert sorted(np.concatenate(parts)) == list(range(size))
        assert len(parts) % workers == 0 and len(parts) <= workers * layout.accumulation
        assert max(map(len, parts)) <= layout.micro_batch_size <= (limit or 64)


@pytest.mark.slow
def test_the_demos_women_are_few_and_seldom_calm_outside_the_test_split(tmp_path):
    utterances = read_manifest(synthesise_corpus(tmp_path, seed=0))
    for split, share in (("train", 0.1), ("dev", 0.5), ("test", 0.5)):
        for language in ("en", "ja", "de"):
            genders = {u.speaker: u.gender for u in utterances if (u.split, u.language) == (split, language)}
            assert np.mean([gender == "female" for gender in genders.values()]) == share
    women = Counter((u.split, u.label) for u in utterances if u.gender == "female")
    assert [women["train", label] for label in EMOTIONS] == [3, 36, 36, 3]
    assert [women["dev", label] for label in EMOTIONS] == [9, 90, 90, 9]
    assert [women["test", label] for label in EMOTIONS] == [90, 90, 90, 90]
    assert all(clip.usable and clip.utterance.seconds > 0.5 for clip in inspect_clips(utterances[::41], Data()))


def test_nodes_encode_each_clip_once_between_them(tiny, tmp_path):
    utterances, shards, claims = utterances_of(spec_with(tiny())), {}, {}
    encoded, both = {"a": [], "b": []}, threading.Barrier(2)

    def node(name):
        def load_encoder():
            both.wait(30)  # each has claimed a shard
            return partial(map, lambda samples: (encoded[name].append(1), samples[:8].reshape(2, 4))[1])

        def claim(shard):
            return claims.setdefault(shard, name) == name

        cache = FeatureCache({})
        cache.folder = tmp_path / name / "key"
        exchange = SimpleNamespace(fetch=shards.get, claim=claim, publish=shards.__setitem__)
        cache.fill(utterances, load_encoder, exchange=exchange)
        return np.stack([cache.get(utterance) for utterance in utterances])

    first, second = in_threads(node, "ab", 2)
    assert np.array_equal(first, second)
    assert len(encoded["a"]) + len(encoded["b"]) == len({utterance.digest for utterance in utterances})
