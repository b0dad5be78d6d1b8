import os
import time

import pytest

from raysearch.config.sections import Data
from raysearch.corpus import check_cache
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.utterances import Utterance
from raysearch.features import audio
from tests.support.corpus import tone, write_wav


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(check_cache, "SETTLED_SECONDS", 0)
    paths = [tmp_path / f"{n}.wav" for n in range(24)]
    for n, path in enumerate(paths):
        write_wav(path, tone(200 + n, 2))
    return [Utterance(path.name, str(path), "joy") for path in paths]


@pytest.fixture
def decoded(monkeypatch):
    paths, listen = [], audio.listen
    monkeypatch.setattr(audio, "listen", lambda path, *stretch: paths.append(path) or listen(path, *stretch))
    return paths


def test_a_second_check_decodes_only_a_file_that_changed_even_with_its_size_and_time_kept(corpus, decoded, tmp_path):
    first, changed = inspect_clips(corpus, Data()), tmp_path / "3.wav"
    before = changed.stat()
    time.sleep(0.05)  # a tick of the file system's clock
    write_wav(changed, tone(900, 2))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    decoded.clear()
    second = inspect_clips(corpus, Data())
    assert decoded == [str(changed)]
    assert [n for n in range(24) if first[n] != second[n]] == [3]


def test_another_manifest_of_the_same_audio_is_not_decoded_again(corpus, decoded):
    first = inspect_clips(corpus, Data())
    decoded.clear()
    assert (inspect_clips(corpus[:5], Data()), decoded) == (first[:5], [])


def test_other_limits_are_checked_anew(corpus):
    inspect_clips(corpus, Data())
    assert {clip.fault for clip in inspect_clips(corpus, Data(max_seconds=1))} == {"long"}


def test_a_file_that_was_just_written_is_not_remembered(corpus, decoded, monkeypatch):
    monkeypatch.setattr(check_cache, "SETTLED_SECONDS", 3600)
    assert inspect_clips(corpus, Data()) == inspect_clips(corpus, Data())
    assert len(decoded) == 48


def test_a_damaged_or_unwritable_cache_changes_nothing(corpus, tmp_path, monkeypatch):
    first = inspect_clips(corpus, Data())
    (stored,) = (tmp_path / "cache").rglob("*.json")
    stored.write_text(stored.read_text()[:100])
    assert inspect_clips(corpus, Data()) == first
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "0.wav" / "cache"))
    assert inspect_clips(corpus, Data()) == first
