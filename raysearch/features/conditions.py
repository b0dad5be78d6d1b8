"""Recording conditions: the random ones of the training copies, and the standard ones under which a model is scored.

To add a standard condition, write a `Condition`, and name it in `STANDARD` and in `STANDARD_CONDITIONS` of
`corpus/altered.py`. After a change to what a condition does, raise `RECIPE` there.
"""

from collections.abc import Callable, Sequence

import numpy as np

from raysearch.features import effects

Condition = Callable[[np.ndarray, Sequence[np.ndarray], np.random.Generator], np.ndarray]  # a clip, and other voices

# The codec, its sampling rate, and its lowest and highest bit rate.
_TRAINING_CODECS = (
    ("pcm_mulaw", 8000, 64_000, 64_000),
    ("libopus", 8000, 6000, 12_000),
    ("libopus", 16_000, 8000, 24_000),
    ("libmp3lame", 8000, 8000, 16_000),
    ("g722", 16_000, 64_000, 64_000),
    ("aac", 16_000, 12_000, 32_000),
)
STANDARD_SNR = 15.0  # in decibels


def for_training(samples: np.ndarray, voices: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """Add random voices, reverberation, noise, gain and a codec. A model gains only under these kinds."""
    if voices:
        crowd = effects.babble(len(samples), voices, random, shift=0.3)
        samples = effects.with_background(samples, crowd, snr=random.uniform(8, 22))
    if random.random() < 0.25:
        seconds = random.uniform(0.15, 0.8)
        samples = effects.reverberant(samples, seconds, direct=random.uniform(-3, 10), random=random)
    if random.random() < 0.5:
        slope = random.uniform(0, 2)
        noise = effects.coloured_noise(len(samples), slope, random, ripple=random.uniform(0, 8))
        if random.random() < 0.4:
            noise = effects.fluctuating(noise, hertz=random.uniform(1, 12), random=random)
        samples = effects.with_background(samples, noise, snr=random.uniform(5, 28))
    samples = effects.with_gain(samples, decibels=random.uniform(-15, 8))
    if random.random() < 0.5:
        codec, rate, lowest, highest = _TRAINING_CODECS[random.integers(len(_TRAINING_CODECS))]
        if rate == 8000 and random.random() < 0.6:
            samples = effects.in_telephone_band(samples)
        bit_rate = int(round(random.uniform(lowest, highest), -3))
        samples = effects.through_codec(samples, codec, rate, bit_rate)
    return samples


def telephone(samples: np.ndarray, voices: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    return effects.through_codec(effects.in_telephone_band(samples), "pcm_alaw", 8000)


def noise(samples: np.ndarray, voices: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    return effects.with_background(samples, effects.coloured_noise(len(samples), 1, random), STANDARD_SNR)


def other_voices(samples: np.ndarray, voices: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    return effects.with_background(samples, effects.babble(len(samples), voices, random), STANDARD_SNR)


def room(samples: np.ndarray, voices: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    return effects.reverberant(samples, seconds=0.5, direct=3, random=random)


STANDARD: dict[str, Condition] = {"telephone": telephone, "noise": noise, "voices": other_voices, "room": room}
CONDITIONS: dict[str, Condition] = {"training": for_training, **STANDARD}


def under_condition(name: str, samples: np.ndarray, voices: Sequence[np.ndarray], digest: str) -> np.ndarray:
    """Return the samples under the condition of that name. The same `digest` gives the same result."""
    altered = CONDITIONS[name](samples, voices, np.random.default_rng(int(digest, 16)))
    return np.clip(altered, -1, 1).astype(np.float32)
