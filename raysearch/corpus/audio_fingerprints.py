"""Acoustic fingerprints, which recognise a recording that was saved again in another codec, rate or gain.

The spectrum of a whole clip has a fine ripple that is peculiar to that take: the same speaker cannot repeat it. A
delay or added silence leaves the ripple as it is, and a gain or a filter changes only the envelope beneath it. So a
fingerprint has one bit for each narrow band, which says whether the band is louder than its neighbours.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, ndimage

from raysearch.features.samples import SAMPLE_RATE

LOWEST_HERTZ = 200  # telephones and codecs keep what lies between this and about 2,250 Hz
BAND_HERTZ = 2
BITS = 1024
MIN_SIMILARITY = 0.3  # of two copies. `python -m benchmarks.copies` measures both kinds of error
_NEIGHBOURS = 5  # bands over which the envelope is taken
_FADE_SAMPLES = 320  # an abrupt start and end would give all clips of one length the same ripple
_BLOCK = 2048  # fingerprints that are compared at once with as many others, in 32 MB


def fingerprint_of(samples: np.ndarray) -> bytes:
    """Return the fingerprint of a clip, as `BITS` packed bits."""
    distance_to_end = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1])
    fade = np.sin(np.pi / 2 * np.minimum(distance_to_end / _FADE_SAMPLES, 1)) ** 2
    # With two bins for each independent one, a band's power does not depend on where the bins fall.
    bins_per_band = 2 * math.ceil(BAND_HERTZ * len(samples) / SAMPLE_RATE) + 2
    size = bins_per_band * SAMPLE_RATE // BAND_HERTZ
    spectrum = fft.rfft((samples * fade).astype(np.float32), size)
    # Each band reaches from half a band below its frequency to half a band above, whatever the size.
    power = ndimage.convolve1d(np.abs(spectrum[: size // 4]) ** 2, [0.5, *[1] * (bins_per_band - 1), 0.5])
    centres = (LOWEST_HERTZ // BAND_HERTZ + np.arange(BITS)) * bins_per_band
    levels = np.log(power[centres] + np.finfo(np.float32).tiny)
    envelope = ndimage.uniform_filter1d(levels, _NEIGHBOURS)
    return np.packbits(levels > envelope).tobytes()


def _signs(fingerprints: Sequence[bytes]) -> np.ndarray:
    """Unpack fingerprints into an array [fingerprints, BITS] of 1 and -1."""
    bits = np.unpackbits(np.frombuffer(b"".join(fingerprints), np.uint8)).reshape(-1, BITS)
    return 2 * bits.astype(np.float32) - 1


def similarities(first: Sequence[bytes], second: Sequence[bytes]) -> np.ndarray:
    """Return an array [first, second]: the share of bits that agree minus the share that differ.

    Unrelated clips score about 0.
    """
    return _signs(first) @ _signs(second).T / BITS


def matching_pairs(first: Sequence[bytes], second: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the indices, in `first` and in `second`, of each pair of fingerprints that come from one recording."""
    for row_start in range(0, len(first), _BLOCK):
        for column_start in range(0, len(second), _BLOCK):
            block = similarities(first[row_start : row_start + _BLOCK], second[column_start : column_start + _BLOCK])
            for row, column in np.argwhere(block >= MIN_SIMILARITY):
                yield row_start + int(row), column_start + int(column)
