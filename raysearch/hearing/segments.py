"""Where to cut a long recording, so that its segments are like the clips that a model was trained on.

Such a clip is one utterance, with a little background before and after it. `segments_of` chooses the segments, and
`cut_out` reads their samples. All lengths and positions here are in frames, unless they are called samples.

`Listener.hear` gives each segment to the model as a window, and `predict` lists it among a recording's `segments`.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

FRAME = 512  # samples, or 32 ms
# Chosen on the train and dev splits of real corpora. The threshold is low, since shouts and whispers score low.
SPEECH = 0.2  # the probability from which a frame is speech
MIN_SPEECH = 3  # the fewest frames of speech that make an utterance
CLEAR = 0.85  # the probability from which a frame is clear speech
NEAR = 30  # fainter speech this near to clear speech is only its margin
PAUSE = 18  # a pause this long ends an utterance
DEAD_AIR = 6  # this many frames with no signal at all end one too
MARGIN = 14  # the background that is kept on each side of an utterance
REACH = 40  # if the background changes this near, by an edit, a gate or comfort noise, the margin ends there
STEP = 5.0  # the dB by which the background must change for that, beyond its own fluctuation
_BANDS = [1, 8, 16, 32, 64, 128]  # the first frequency bin of each band
_SIDE = 3  # the frames that are compared on each side of a possible change
BLOCK_FRAMES = 312  # 10 s, which the speech detector takes at once
CUT_RANGE = 0.4  # speech with no pause is cut within this share of the typical length, either way

Span = tuple[int, int]


def in_frames(blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, int]]:
    """Yield arrays [frames, samples], each with its number of samples that are not padding.

    The result does not depend on how the blocks were cut.
    """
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
    """Return each frame's level in each band, as [frames, bands] in dB."""
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2
    return (10 * np.log10(np.add.reduceat(power, _BANDS, axis=1) + 1e-10)).astype(np.float16)


def loudness(levels: np.ndarray) -> np.ndarray:
    """Return each frame's overall level in dB, from its `band_levels`."""
    return 10 * np.log10((10 ** (levels.astype(np.float64) / 10)).sum(axis=1))


def has_speech(speech: np.ndarray) -> bool:
    """Return whether enough frames are speech, from each frame's probability."""
    return bool((speech >= SPEECH).sum() >= MIN_SPEECH)


def _runs(marked: np.ndarray) -> list[Span]:
    """Return the spans of consecutive marked frames."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _joined(marked: np.ndarray, fewest: int) -> list[Span]:
    """Join the runs that are less than a pause apart, and return those with at least `fewest` marked frames."""
    spans: list[Span] = []
    for start, end in _runs(marked):
        if spans and start - spans[-1][1] < PAUSE:
            start = spans.pop()[0]
        spans.append((start, end))
    return [(start, end) for start, end in spans if marked[start:end].sum() >= fewest]


def _utterances(speech: np.ndarray) -> list[Span]:
    """Return the spans of speech. Clear speech has sharper edges, so faint speech counts only where none is near."""
    is_clear = speech >= CLEAR
    is_near_clear = np.zeros(len(speech), dtype=bool)
    for start, end in _joined(is_clear, MIN_SPEECH):
        is_near_clear[max(start - NEAR, 0) : end + NEAR] = True
    return _joined(is_clear | ((speech >= SPEECH) & ~is_near_clear), MIN_SPEECH)


def _margin(speech: np.ndarray, levels: np.ndarray, available: int) -> int:
    """Return how many frames of a pause are kept with an utterance, which may take at most `available` of them.

    `speech` and `levels` are those of the pause, in the order away from the utterance.
    """
    faint_frames = np.flatnonzero(speech[: min(available, NEAR + MIN_SPEECH)] >= SPEECH)
    faint_end = int(faint_frames.max(initial=-1)) + 1
    if available == len(speech) and available <= faint_end + REACH:  # dead air follows soon
        return available

    # Look for a sudden change in the background.
    near = levels[: min(available, REACH) + _SIDE + 1].astype(np.float32)
    if len(near) > 2 * _SIDE:
        neighbourhoods = sliding_window_view(near, 2 * _SIDE + 1, axis=0)
        inner = neighbourhoods[..., :_SIDE]
        outer = neighbourhoods[..., -_SIDE:]
        steps = (np.abs(inner.mean(axis=2) - outer.mean(axis=2)) - inner.std(axis=2) - outer.std(axis=2)).mean(axis=1)
        if steps.max() >= STEP:
            return max(int(steps.argmax()) + _SIDE, faint_end)
    return max(min(MARGIN, available), faint_end)


def _with_margins(speech: np.ndarray, levels: np.ndarray) -> Iterator[Span]:
    """Yield the utterances of one passage of sound, with margins. None reaches past the middle of a shared pause."""
    spans = _utterances(speech)
    for number, (start, end) in enumerate(spans):
        if number == 0:
            pause_start = 0
            earliest = 0
        else:
            pause_start = spans[number - 1][1]
            earliest = (pause_start + start) // 2
        if number == len(spans) - 1:
            pause_end = len(speech)
            latest = len(speech)
        else:
            pause_end = spans[number + 1][0]
            latest = (end + pause_end) // 2
        before = _margin(speech[pause_start:start][::-1], levels[pause_start:start][::-1], start - earliest)
        after = _margin(speech[end:pause_end], levels[end:pause_end], latest - end)
        yield start - before, end + after


def _merged(spans: Iterable[Span], typical: int) -> list[Span]:
    """Merge neighbours, with their pause, as long as the result is no longer than a typical training clip."""
    merged: list[Span] = []
    for start, end in spans:
        if merged and end - merged[-1][0] <= typical:
            start = merged.pop()[0]
        merged.append((start, end))
    return merged


def _divided(span: Span, speech: np.ndarray, typical: int, longest: int) -> Iterator[Span]:
    """Cut a span that is too long where it is least like speech, into pieces of about the typical length."""
    start, end = span
    shortest = min(round((1 - CUT_RANGE) * typical), longest // 2)
    furthest = min(round((1 + CUT_RANGE) * typical), longest)
    while end - start > longest:
        first = start + shortest
        last = min(start + furthest, end - shortest)
        cut = first + int(scipy.ndimage.uniform_filter1d(speech[first : last + 1], 3).argmin())
        yield start, cut
        start = cut
    yield start, end


def segments_of(speech: np.ndarray, is_dead: np.ndarray, levels: np.ndarray, typical: int, longest: int) -> list[Span]:
    """Return a recording's segments, from each frame's probability of speech, lack of signal and `band_levels`.

    Segments aim at the `typical` number of frames, and none has more than the `longest`.
    """
    is_sound = np.ones(len(speech), dtype=bool)
    for start, end in _runs(is_dead):
        is_sound[start:end] = end - start < DEAD_AIR
    utterances = []
    for first, last in _runs(is_sound):
        for start, end in _with_margins(speech[first:last], levels[first:last]):
            utterances.append((first + start, first + end))
    segments: list[Span] = []
    for span in _merged(utterances, typical):
        segments.extend(_divided(span, speech, typical, longest))
    return segments


def cut_out(blocks: Iterable[np.ndarray], spans: Iterable[Span]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each span's first sample and its samples, from the recording's blocks. One span is held at a time."""
    remaining_blocks = iter(blocks)
    held = np.zeros(0, dtype=np.float32)
    held_from = 0  # the sample of the recording at which `held` begins
    for first_frame, end_frame in spans:
        start = FRAME * first_frame
        end = FRAME * end_frame
        while held_from + len(held) < end:
            block = next(remaining_blocks, None)
            if block is None:
                break
            dropped = min(start - held_from, len(held))
            held = np.concatenate([held[dropped:], block])
            held_from += dropped
        yield start, held[start - held_from : end - held_from].copy()
