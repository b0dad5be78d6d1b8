"""Where to cut a long recording, so that its segments are like the clips that a model was trained on.

Such a clip is one utterance, with a little of the room before and after it. Everything here counts in frames.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

FRAME = 512  # samples, or 32 ms
# Chosen on the train and dev splits of real corpora. The threshold is low, since shouts and whispers score low.
SPEECH, MIN_SPEECH = 0.2, 3  # the probability from which a frame is speech, and how many of them make an utterance
CLEAR, NEAR = 0.85, 30  # the probability of clear speech, and how near to it fainter speech is only its margin
PAUSE = 18  # that ends an utterance
DEAD_AIR = 6  # of no signal at all, which ends one too
MARGIN = 14  # of the room, on each side
REACH = 40  # if the room itself begins or ends this near, by an edit, a gate or comfort noise, the margin ends there
STEP = 5.0  # dB by which the background then changes, beyond its own unrest
_BANDS, _SIDE = [1, 8, 16, 32, 64, 128], 3  # the first bin of each, and the frames that are compared on each side
BLOCK_FRAMES = 312  # 10 s, which the speech detector takes at once
CUT_RANGE = 0.4  # speech with no pause is cut within this share of the typical length, either way

Span = tuple[int, int]


def in_frames(blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, int]]:
    """[frames, samples] each, with the number of samples that are no padding. It does not matter how blocks are cut."""
    size = BLOCK_FRAMES * FRAME
    held = np.zeros(0, dtype=np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= size:
            yield held[:size].reshape(-1, FRAME), size
            held = held[size:]
    if len(held):
        yield np.pad(held, (0, -len(held) % FRAME)).reshape(-1, FRAME), len(held)


def band_levels(frames: np.ndarray) -> np.ndarray:
    """[frames, bands], in dB."""
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2
    return (10 * np.log10(np.add.reduceat(power, _BANDS, axis=1) + 1e-10)).astype(np.float16)


def loudness(levels: np.ndarray) -> np.ndarray:
    """[frames], in dB, from the `band_levels`."""
    return 10 * np.log10((10 ** (levels.astype(np.float64) / 10)).sum(axis=1))


def has_speech(speech: np.ndarray) -> bool:
    """From each frame's probability."""
    return bool((speech >= SPEECH).sum() >= MIN_SPEECH)


def _runs(marked: np.ndarray) -> list[Span]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _joined(marked: np.ndarray, fewest: int) -> list[Span]:
    spans: list[Span] = []
    for start, end in _runs(marked):
        spans.append((spans.pop()[0] if spans and start - spans[-1][1] < PAUSE else start, end))
    return [(start, end) for start, end in spans if marked[start:end].sum() >= fewest]


def _utterances(speech: np.ndarray) -> list[Span]:
    """Clear speech has the sharper edges. Faint speech makes an utterance only where none is near."""
    marked, is_near = speech >= CLEAR, np.zeros(len(speech), dtype=bool)
    for start, end in _joined(marked, MIN_SPEECH):
        is_near[max(start - NEAR, 0) : end + NEAR] = True
    return _joined(marked | ((speech >= SPEECH) & ~is_near), MIN_SPEECH)


def _margin(speech: np.ndarray, levels: np.ndarray, share: int) -> int:
    """From a pause's frames, outwards, of which the utterance may take that `share`."""
    faint = int(np.flatnonzero(speech[: min(share, NEAR + MIN_SPEECH)] >= SPEECH).max(initial=-1)) + 1
    if share == len(speech) <= faint + REACH:  # dead air follows
        return share
    if len(near := levels[: min(share, REACH) + _SIDE + 1].astype(np.float32)) > 2 * _SIDE:
        windows = sliding_window_view(near, 2 * _SIDE + 1, axis=0)
        inner, outer = windows[..., :_SIDE], windows[..., -_SIDE:]
        steps = (np.abs(inner.mean(axis=2) - outer.mean(axis=2)) - inner.std(axis=2) - outer.std(axis=2)).mean(axis=1)
        if steps.max() >= STEP:
            return max(int(steps.argmax()) + _SIDE, faint)
    return max(min(MARGIN, share), faint)


def _with_margins(speech: np.ndarray, levels: np.ndarray) -> Iterator[Span]:
    """The utterances of one passage of sound. Neighbours meet no further than the middle of their pause."""
    spans = _utterances(speech)
    edges = [0, *(edge for span in spans for edge in span), len(speech)]
    for number, (start, end) in enumerate(spans):
        low, high = edges[2 * number], edges[2 * number + 3]
        first, last = (low + start) // 2 if number else low, (end + high) // 2 if number + 1 < len(spans) else high
        before = _margin(speech[low:start][::-1], levels[low:start][::-1], start - first)
        yield start - before, end + _margin(speech[end:high], levels[end:high], last - end)


def _merged(spans: Iterable[Span], typical: int) -> list[Span]:
    """Neighbours are heard together, with their pause, while that is no longer than a typical training clip."""
    merged: list[Span] = []
    for start, end in spans:
        if merged and end - merged[-1][0] <= typical:
            start = merged.pop()[0]
        merged.append((start, end))
    return merged


def _divided(span: Span, speech: np.ndarray, typical: int, longest: int) -> Iterator[Span]:
    """Speech with no pause is cut where it is least like speech, into pieces of about the typical length."""
    start, end = span
    shortest = min(round((1 - CUT_RANGE) * typical), longest // 2)
    furthest = min(round((1 + CUT_RANGE) * typical), longest)
    while end - start > longest:
        first = start + shortest
        last = min(start + furthest, end - shortest)
        cut = first + int(uniform_filter1d(speech[first : last + 1], 3).argmin())
        yield start, cut
        start = cut
    yield start, end


def segments_of(speech: np.ndarray, is_dead: np.ndarray, levels: np.ndarray, typical: int, longest: int) -> list[Span]:
    """From each frame's probability of speech, whether it has no signal, and its `band_levels`.

    Segments aim at the `typical` number of frames, and none has more than the `longest`.
    """
    is_sound = np.ones(len(speech), dtype=bool)
    for start, end in _runs(is_dead):
        is_sound[start:end] = end - start < DEAD_AIR
    utterances = [
        (first + start, first + end)
        for first, last in _runs(is_sound)
        for start, end in _with_margins(speech[first:last], levels[first:last])
    ]
    return [piece for span in _merged(utterances, typical) for piece in _divided(span, speech, typical, longest)]


def cut_out(blocks: Iterable[np.ndarray], spans: Iterable[Span]) -> Iterator[tuple[int, np.ndarray]]:
    """Each span's first sample and its samples, from the recording's blocks. Only one span is held at a time."""
    held, at, blocks = np.zeros(0, dtype=np.float32), 0, iter(blocks)
    for start, end in ((FRAME * start, FRAME * end) for start, end in spans):
        while at + len(held) < end and (block := next(blocks, None)) is not None:
            passed = min(start - at, len(held))
            held, at = np.concatenate([held[passed:], block]), at + passed
        yield start, held[start - at : end - at].copy()
