import pytest

from benchmarks.copies import CHANGES
from raysearch.corpus import audio_fingerprints
from raysearch.corpus.audio_fingerprints import fingerprint_of, matching_pairs
from raysearch.features.audio import listen
from tests.support.corpus import SHARED, needs_shared
from tests.support.sounds import speech


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_matches_its_original_and_no_other_clip(change, monkeypatch):
    monkeypatch.setattr(audio_fingerprints, "_BLOCK", 5)
    originals = [fingerprint_of(speech(number)) for number in range(12)]
    copies = [fingerprint_of(CHANGES[change](speech(number))) for number in range(12)]
    assert sorted(matching_pairs(copies, originals)) == [(number, number) for number in range(12)]


@needs_shared
def test_an_actors_other_takes_of_the_same_sentences_are_no_copies():
    files = sorted((SHARED / "crema-d/audio").glob("100[12]_*"))
    fingerprints = [fingerprint_of(listen(file, 30).samples) for file in files]
    assert len(files) > 100
    assert [pair for pair in matching_pairs(fingerprints, fingerprints) if pair[0] != pair[1]] == []
