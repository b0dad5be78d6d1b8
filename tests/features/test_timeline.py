"""A part of a recording is that part of the whole, in every container and codec that PyAV writes."""

from fractions import Fraction

import av
import numpy as np
import pytest
from scipy import signal

from raysearch.features import audio
from tests.support.corpus import tone
from tests.support.media import write_media

CONTAINERS = ("wav", "w64", "aiff", "au", "caf", "flac", "mp3", "adts", "ogg", "mp4", "mov", "matroska", "webm")
CONTAINERS += ("mpegts", "flv", "nut", "asf", "avi", "ac3", "wv", "tta", "voc")
SECONDS = 6


def encoders():
    names = set()
    for name in av.codecs_available:
        try:
            codec = av.Codec(name, "w")
        except ValueError:
            continue
        if codec.type == "audio" and not codec.experimental:
            names.add(codec.name)
    return sorted(names)


def sweep(rate):
    """Its pitch and its loudness tell the time."""
    times = np.arange(SECONDS * rate) / rate
    return 0.3 * (1.2 + np.sin(7 * times)) * signal.chirp(times, 200, SECONDS, 1500) / 2


def lag_and_likeness(part, whole, start):
    """How many samples from `start` the part fits best, and its correlation there."""
    fits = signal.correlate(whole, part, "valid")
    energies = np.sqrt(np.maximum(signal.fftconvolve(whole**2, np.ones(len(part)), "valid"), 1e-9))
    likeness = fits / energies / np.linalg.norm(part)
    return likeness.argmax() - round(start * 16000), likeness.max()


def misheard(path):
    whole = audio.listen(path, 60).samples
    faults = []
    for start in (0.4, 2.37, 4.5):
        part = audio.listen(path, 1, start).samples
        lag, likeness = lag_and_likeness(part, whole, start) if len(part) == 16000 else (None, 0)
        if likeness < 0.98 or abs(lag) > 160:  # the limit that the docs state, 10 ms
            faults.append((start, lag, round(float(likeness), 2)))
    return faults


def faults_in(container, codecs, folder):
    """The faults of each codec that the container takes, and that FFmpeg reads back in full."""
    faults = {}
    for codec in codecs:
        for rate in (8000,) if codec.startswith(("pcm_", "adpcm_")) else (8000, 48000):
            path = folder / f"{codec}-{rate}"
            try:
                write_media(path, container, codec, [sweep(rate)], rate)
                with av.open(path) as media:
                    seconds = sum(frame.samples / frame.sample_rate for frame in media.decode(audio=0))
            except (av.FFmpegError, ValueError, IndexError):
                continue
            if abs(seconds - SECONDS) < 0.4:
                added = len(audio.listen(path, 60).samples) / 16000 - seconds
                faults[codec, rate] = misheard(path) + ([added] if abs(added) > 0.002 else [])
    return faults


@pytest.mark.thorough
@pytest.mark.parametrize("container", CONTAINERS)
def test_a_part_is_that_part_of_the_whole_in_every_codec(container, tmp_path):
    faults = faults_in(container, encoders(), tmp_path)
    assert faults and {key: found for key, found in faults.items() if found} == {}


@pytest.mark.parametrize(("container", "codec"), [("wav", "adpcm_ima_wav"), ("webm", "libopus"), ("adts", "aac")])
def test_a_part_is_that_part_of_the_whole(container, codec, tmp_path):
    faults = faults_in(container, [codec], tmp_path)
    assert faults and not any(faults.values())


def test_a_wrong_byte_rate_moves_nothing(tmp_path):
    path = write_media(tmp_path / "call.wav", "wav", "adpcm_ima_wav", [sweep(8000)], 8000)
    content = bytearray(path.read_bytes())
    content[28:32] = (16000).to_bytes(4, "little")
    path.write_bytes(content)
    assert misheard(path) == []


@pytest.mark.parametrize(("container", "codec"), [("webm", "libopus"), ("matroska", "flac"), ("mpegts", "aac")])
def test_a_pause_without_packets_keeps_its_length(container, codec, tmp_path):
    def is_sent(packet):
        return not 2 < packet.pts * Fraction(packet.time_base) < 4

    path = write_media(tmp_path / "call", container, codec, [sweep(48000)], 48000, is_sent)
    whole = audio.listen(path, 60).samples
    assert len(whole) / 16000 == pytest.approx(SECONDS, abs=0.1)
    assert np.abs(whole[40000:56000]).max() == 0 == np.abs(audio.listen(path, 1, 2.5).samples).max()
    lag, likeness = lag_and_likeness(audio.listen(path, 1, 4.5).samples, sweep(16000), 4.5)
    assert abs(lag) < 400 and likeness > 0.9
    assert np.array_equal(np.concatenate([sound.samples for sound in audio.stream(path, 60)]), whole)


def test_audio_tracks_are_heard_as_channels(tmp_path):
    tracks = [np.zeros(16000 * 11), tone(500, 25)]
    path = write_media(tmp_path / "call.mkv", "matroska", "flac", tracks, 16000)
    mixed = audio.listen(path, 60)
    assert (mixed.tracks, audio.channel_count(path)) == (2, 2)
    assert mixed.samples == pytest.approx(tracks[1], abs=1e-3)
    assert not audio.listen(path, 60, mix=0).samples.any()
    second = np.concatenate([sound.samples for sound in audio.stream(path, 60, mix=1)])
    assert second == pytest.approx(tracks[1], abs=1e-3)
