"""Move a voice towards another gender's pitch and formants, and keep its timing.

Pitch is scaled by the ratio of the two genders' typical pitches and not set to a target, because a clip's own
pitch is part of its emotion.
"""

from fractions import Fraction

import av
import numpy as np
from scipy import signal

from raysearch.features.samples import SAMPLE_RATE

PITCH = {"female": 210.0, "male": 120.0, "neutral": 160.0}  # Hz
FORMANTS = {"female": 1.17, "male": 1.0, "neutral": 1.08}  # relative to a man's
_FRAME = 512  # samples
_ENVELOPE_TERMS = 36  # of the cepstrum
_ENVELOPE_PASSES = 6
_MAX_GAIN = 3.0  # as the natural logarithm of an amplitude ratio


def _at_tempo(samples: np.ndarray, tempo: float) -> np.ndarray:
    """Return the samples sped up by the factor `tempo`, at the same pitch."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="flt", sample_rate=SAMPLE_RATE, layout="mono", time_base=Fraction(1, SAMPLE_RATE))
    graph.link_nodes(source, graph.add("atempo", f"{tempo}"), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    frame.pts = 0
    graph.push(frame)
    graph.push(None)
    blocks = []
    while True:
        try:
            blocks.append(graph.pull().to_ndarray()[0])
        except av.EOFError:
            return np.concatenate(blocks)


def _with_formants(samples: np.ndarray, factor: float) -> np.ndarray:
    """Stretch each frame's spectral envelope, and leave the harmonics where they are."""
    transform = signal.ShortTimeFFT(signal.windows.hann(_FRAME, sym=False), _FRAME // 4, SAMPLE_RATE)
    spectrum = transform.stft(samples)
    peaks = np.log(np.abs(spectrum) + 1e-6)
    envelope = peaks
    for _ in range(_ENVELOPE_PASSES):  # each pass lifts the smooth curve further onto the harmonics' tops
        cepstrum = np.fft.irfft(np.maximum(envelope, peaks), axis=0)
        cepstrum[_ENVELOPE_TERMS : 1 - _ENVELOPE_TERMS] = 0
        envelope = np.fft.rfft(cepstrum, axis=0).real
    moved = envelope[np.minimum(np.round(np.arange(len(envelope)) / factor).astype(int), len(envelope) - 1)]
    return transform.istft(spectrum * np.exp(np.clip(moved - envelope, -_MAX_GAIN, _MAX_GAIN)), k1=len(samples))


def changed_voice(samples: np.ndarray, source: str, target: str) -> np.ndarray:
    """Return the samples moved from the `source` gender's voice to the `target`'s, as long and as loud as they were."""
    pitch = Fraction(PITCH[target] / PITCH[source]).limit_denominator(50)
    padded = np.pad(samples, (0, SAMPLE_RATE // 4))  # the tempo filter drops its last frames
    # Resampling moves pitch and formants together; the formants are then moved to where they belong.
    shifted = _at_tempo(signal.resample_poly(padded, pitch.denominator, pitch.numerator), float(1 / pitch))
    voice = _with_formants(shifted, FORMANTS[target] / FORMANTS[source] / float(pitch))[: len(samples)]
    matching_gain = samples.std() / max(voice.std(), 1e-9)
    clipping_gain = 1 / max(np.abs(voice).max(), 1e-9)
    return voice * min(matching_gain, clipping_gain)
