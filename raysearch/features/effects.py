"""What a room, a line or a crowd does to speech. Each function returns as many samples at 16 kHz as it is given."""

from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from scipy import signal

from raysearch.features.samples import SAMPLE_RATE

_TELEPHONE_BAND = (300, 3400)  # in Hz
_FLUSH_SAMPLES = SAMPLE_RATE // 5  # of silence after a clip, which push its end through a codec's delay


def _level(samples: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(samples)))) + 1e-9


def with_background(samples: np.ndarray, background: np.ndarray, snr: float) -> np.ndarray:
    """Add a background, at a level that is `snr` decibels below that of the samples."""
    return samples + background * (_level(samples) / _level(background) / 10 ** (snr / 20))


def coloured_noise(length: int, slope: float, random: np.random.Generator, ripple: float = 0.0) -> np.ndarray:
    """Return noise whose power falls as the frequency to the power `slope`: 0 is white, 1 pink and 2 brown.

    `ripple` is the standard deviation, in decibels, by which broad bands of it are louder or softer.
    """
    hertz = np.maximum(np.fft.rfftfreq(length, 1 / SAMPLE_RATE), 50)
    bands = np.geomspace(50, SAMPLE_RATE / 2, 12)
    decibels = np.interp(np.log(hertz), np.log(bands), random.normal(0, ripple, len(bands)))
    spectrum = np.fft.rfft(random.normal(size=length)) * hertz ** (-slope / 2) * 10 ** (decibels / 20)
    return np.fft.irfft(spectrum, length)


def fluctuating(samples: np.ndarray, hertz: float, random: np.random.Generator) -> np.ndarray:
    """Let the level swell and fade at random, about that many times a second."""
    turns = max(round(hertz * len(samples) / SAMPLE_RATE), 1) + 1
    return samples * np.interp(np.linspace(0, turns - 1, len(samples)), np.arange(turns), random.lognormal(0, 1, turns))


def babble(length: int, voices: Sequence[np.ndarray], random: np.random.Generator, shift: float = 0.0) -> np.ndarray:
    """Return several clips that are spoken at once, each repeated from a random place.

    With `shift`, each is played up to that share faster or slower, which makes it sound like another person.
    """
    total = np.zeros(length)
    for voice in voices:
        if shift:
            change = random.choice([-1, 1]) * random.uniform(shift / 3, shift)
            voice = signal.resample_poly(voice, 100, round(100 * (1 + change)))
        total += np.resize(np.roll(voice, random.integers(len(voice))), length) / _level(voice)
    return total


def reverberant(samples: np.ndarray, seconds: float, direct: float, random: np.random.Generator) -> np.ndarray:
    """Add a room's echoes, which fade by 60 dB in `seconds`. The direct sound is `direct` decibels above them."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    response = random.normal(size=len(times)) * 10 ** (-3 * times / seconds)
    response *= 10 ** (-direct / 20) / np.linalg.norm(response)
    response[0] = 1
    echoed = signal.fftconvolve(samples, response)[: len(samples)]
    return echoed * (_level(samples) / _level(echoed))


def in_telephone_band(samples: np.ndarray) -> np.ndarray:
    return signal.sosfilt(signal.butter(6, _TELEPHONE_BAND, "bandpass", fs=SAMPLE_RATE, output="sos"), samples)


def with_gain(samples: np.ndarray, decibels: float) -> np.ndarray:
    """Change the gain. What then passes full scale is clipped, as a recorder would clip it."""
    return np.clip(samples * 10 ** (decibels / 20), -1, 1)


def through_codec(samples: np.ndarray, codec: str, rate: int, bit_rate: int | None = None) -> np.ndarray:
    """Encode the samples with one of FFmpeg's codecs at that sampling rate, and decode them again."""
    encoder: Any = av.CodecContext.create(codec, "w")
    encoder.sample_rate = rate
    encoder.layout = "mono"
    encoder.format = encoder.codec.audio_formats[0]
    if bit_rate:
        encoder.bit_rate = bit_rate
    padded = np.pad(np.clip(samples, -1, 1), (0, _FLUSH_SAMPLES)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(padded[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    packets = [*encoder.encode(frame), *encoder.encode(None)]

    decoder: Any = av.CodecContext.create(encoder.codec.canonical_name, "r")
    decoder.sample_rate = rate
    decoder.layout = "mono"
    decoder.extradata = encoder.extradata
    decoded = av.AudioFifo()
    for packet in packets:
        for part in decoder.decode(packet):
            part.pts = None
            decoded.write(part)
    resampler = av.AudioResampler(format="flt", layout="mono", rate=SAMPLE_RATE)
    parts = [*resampler.resample(decoded.read()), *resampler.resample(None)]
    heard = np.concatenate([part.to_ndarray()[0] for part in parts])
    # Each codec has a delay of its own, and not all of them state it.
    beginning = samples[:SAMPLE_RATE]
    delay = int(signal.correlate(heard[: len(beginning) + _FLUSH_SAMPLES], beginning, "valid").argmax())
    return np.pad(heard[delay:], (0, len(samples)))[: len(samples)]
