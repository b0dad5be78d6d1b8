import av
import numpy as np
import pytest

from raysearch.features import audio
from raysearch.features.samples import digest
from tests.support.corpus import tone, write_wav


def encode(path, codec, rate, layout="mono", sounding=(0,), sample_format=None):
    channels = len(av.AudioLayout(layout).channels)
    samples = np.zeros((rate, channels), dtype=np.float32)
    samples[:, sounding] = tone(440, 1, rate)[:, None]
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        if sample_format:
            stream.format = sample_format
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout", "sounding"),
    [
        ("a.wav", "pcm_u8", 8000, "mono", (0,)),
        ("a.wav", "pcm_s24le", 44100, "stereo", (0, 1)),
        ("a.wav", "pcm_f32le", 96000, "stereo", (1,)),
        ("a.wav", "pcm_s16le", 48000, "5.1", (2,)),
        ("a.wav", "pcm_s16le", 48000, "7.1", tuple(range(8))),
        ("a.flac", "flac", 22050, "mono", (0,)),
        ("a.mp3", "libmp3lame", 44100, "stereo", (0, 1)),
        ("a.ogg", "libopus", 48000, "mono", (0,)),
        ("a.m4a", "aac", 44100, "mono", (0,)),
        ("a.mp4", "aac", 48000, "5.1", (2,)),
    ],
)
def test_any_format_rate_and_layout_gives_the_same_clip(tmp_path, name, codec, rate, layout, sounding):
    samples = audio.listen(encode(tmp_path / name, codec, rate, layout, sounding), 30).samples
    assert len(samples) == pytest.approx(16000, abs=0 if codec.startswith(("pcm", "flac")) else 1024)
    np.testing.assert_allclose(samples[2000:14000], tone(440, 1)[2000:14000], atol=0.04)


def test_channels_in_opposite_phase_do_not_cancel(tmp_path):
    samples = audio.listen(write_wav(tmp_path / "a.wav", np.stack([tone(), -tone()], axis=1)), 30).samples
    assert np.abs(samples).max() == pytest.approx(0.3, abs=0.01)


def test_a_clip_is_named_by_its_sound_and_not_by_its_file(tmp_path):
    paths = [
        write_wav(tmp_path / name, tone(hertz)) for name, hertz in (("a.wav", 440), ("x: b.wav", 440), ("c.wav", 441))
    ]
    a, b, c = (digest(audio.listen(path, 30).samples) for path in paths)
    assert a == b != c
