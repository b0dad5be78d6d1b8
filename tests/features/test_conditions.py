from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from raysearch.corpus.altered import STANDARD_CONDITIONS, training_copies, under_standard_condition
from raysearch.corpus.utterances import Utterance
from raysearch.features import conditions, effects
from tests.support.sounds import speech


@pytest.fixture(scope="module")
def clip():
    return speech().astype(np.float32)


def decibels(samples):
    return 10 * np.log10(np.mean(np.square(samples)))


@pytest.mark.parametrize("codec", conditions._TRAINING_CODECS, ids=str)
def test_a_codec_changes_the_clip_and_keeps_it_in_place(clip, codec):
    name, rate, lowest, _ = codec
    heard = effects.through_codec(clip, name, rate, lowest)
    assert len(heard) == len(clip) and not np.allclose(heard, clip, atol=1e-3)
    assert np.corrcoef(heard, clip)[0, 1] > 0.6


def test_the_standard_conditions_are_what_the_docs_say(clip):
    assert tuple(conditions.STANDARD) == STANDARD_CONDITIONS
    for name in ("noise", "voices"):
        background = conditions.under_condition(name, clip / 4, [clip[::-1]], "1") - clip / 4
        assert decibels(clip / 4) - decibels(background) == pytest.approx(15, abs=0.01)
    hertz, power = signal.welch(conditions.under_condition("telephone", clip, [], "1"), 16000)
    assert power[hertz > 4200].sum() < 1e-4 * power.sum()


@pytest.mark.parametrize("length", [800, 1601, 30_001])
def test_a_training_copy_is_seeded_finite_and_as_long_as_its_clip(clip, length):
    part = np.resize(clip[4000:], length)
    copies = [conditions.under_condition("training", part, [clip] * (seed % 2), f"{seed:x}") for seed in range(24)]
    assert all(copy.shape == part.shape and np.abs(copy).max() <= 1 for copy in copies)
    assert len({copy.tobytes() for copy in copies}) == 24
    assert np.array_equal(copies[7], conditions.under_condition("training", part, [clip], "7"))


def test_a_copy_holds_only_its_own_speaker_and_a_standard_crowd_only_others():
    clips = [Utterance(str(n), "", "joy", speaker=f"s{n % 5}", digest=f"{n * 7919 % 1000:03x}") for n in range(200)]
    copies = training_copies(clips, 2)
    assert [copy.alteration.original for copy in copies] == 2 * clips and len({copy.digest for copy in copies}) == 400
    assert {voice.speaker == copy.speaker for copy in copies for voice in copy.alteration.voices} == {True}
    crowds = under_standard_condition(clips, "voices")
    assert {voice.speaker == clip.speaker for clip in crowds for voice in clip.alteration.voices} == {False}

    without_one_speaker = [replace(clip, split="dev") for clip in clips if clip.speaker != "s0"]
    assert {copy.digest for copy in training_copies(without_one_speaker, 2)} < {copy.digest for copy in copies}


@pytest.mark.parametrize("parts", [{"split": ("train", "dev")}, {"fold": (1, 2)}], ids=str)
def test_no_audio_passes_between_the_splits_or_folds_of_one_speaker(parts):
    ((field, values),) = parts.items()
    clips = [
        Utterance(str(n), "", "joy", speaker="Ann", digest=f"{n:03x}", **{field: values[n % 2]}) for n in range(60)
    ]
    pairs = [(copy, voice) for copy in training_copies(clips, 1) for voice in copy.alteration.voices]
    assert {getattr(copy, field) == getattr(voice, field) for copy, voice in pairs} == {True}


def test_a_clip_with_no_speaker_has_only_itself_behind_it():
    copies = training_copies([Utterance(str(n), "", "joy", digest=f"{n:03x}") for n in range(60)], 1)
    assert {voice.id == copy.id for copy in copies for voice in copy.alteration.voices} == {True}
