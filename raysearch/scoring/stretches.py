"""Where to cut a long recording, so that its stretches are like the clips that a model was trained on.

Such a clip is one utterance, with a little of the room before and after it. Everything here counts in frames.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.ndimage import uniform_filter1d

FRAME = 512  # samples, or 32 ms
# Chosen on the train and dev splits of real corpora. The threshold is low, since shouts and whispers score low.
SPEECH, MIN_SPEECH = 0.2, 3  # the probability from which a frame is speech, and how many of them make an utterance
PAUSE = 14  # that ends an utterance
DEAD_AIR = 6  # of no signal at all, which ends one too
MARGIN = 14  # of the room, on each side
REACH = 40  # dead air this near is where the sound itself begins or ends, so the margin goes up to it
LONGEST = 312  # 10 s

Span = tuple[int, int]


def in_frames(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """[frames, samples] each. The very last frame is padded."""
    rest = np.zeros(0, dtype=np.float32)
    for block in blocks:
        samples = np.concatenate([rest, block])
        whole, rest = np.split(samples, [len(samples) // FRAME * FRAME])
        if len(whole):
            yield whole.reshape(-1, FRAME)
    if len(rest):
        yield np.pad(rest, (0, FRAME - len(rest)))[None]


def has_speech(speech: np.ndarray) -> bool:
    """From each frame's probability."""
    return bool((speech >= SPEECH).sum() >= MIN_SPEECH)


def _runs(marked: np.ndarray) -> list[Span]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _utterances(speech: np.ndarray) -> list[Span]:
    spans: list[Span] = []
    for start, end in _runs(speech >= SPEECH):
        spans.append((spans.pop()[0] if spans and start - spans[-1][1] < PAUSE else start, end))
    return [(start, end) for start, end in spans if has_speech(speech[start:end])]


def _with_margins(spans: list[Span], length: int) -> Iterator[Span]:
    """Within a passage of sound of that length. Neighbours share the pause between them."""
    middles = [0, *((end + start) // 2 for (_, end), (start, _) in itertools.pairwise(spans)), length]
    for (start, end), (low, high) in zip(spans, itertools.pairwise(middles), strict=False):
        before = REACH if low == 0 and start <= REACH else MARGIN
        after = REACH if high == length and length - end <= REACH else MARGIN
        yield max(start - before, low), min(end + after, high)


def _divided(start: int, end: int, speech: np.ndarray, longest: int) -> Iterator[Span]:
    """Speech with no pause is cut where it is least like speech, and never into a short piece."""
    shortest = longest // 4
    while end - start > longest:
        first, last = start + shortest, min(start + longest, end - shortest)
        cut = first + int(uniform_filter1d(speech[first:last], 3).argmin())
        yield start, cut
        start = cut
    yield start, end


def stretches_of(speech: np.ndarray, is_dead: np.ndarray, longest: int = LONGEST) -> list[Span]:
    """From each frame's probability of speech, and whether it has no signal."""
    is_sound = np.ones(len(speech), dtype=bool)
    for start, end in _runs(is_dead):
        is_sound[start:end] = end - start < DEAD_AIR
    return [
        piece
        for first, last in _runs(is_sound)
        for start, end in _with_margins(_utterances(speech[first:last]), last - first)
        for piece in _divided(first + start, first + end, speech, min(longest, LONGEST))
    ]


def cut_out(blocks: Iterable[np.ndarray], spans: Iterable[Span]) -> Iterator[tuple[int, np.ndarray]]:
    """Each span's first sample and its samples, from the recording's blocks. Only one span is held at a time."""
    held, at, blocks = np.zeros(0, dtype=np.float32), 0, iter(blocks)
    for start, end in ((FRAME * start, FRAME * end) for start, end in spans):
        while at + len(held) < end and (block := next(blocks, None)) is not None:
            passed = min(start - at, len(held))
            held, at = np.concatenate([held[passed:], block]), at + passed
        yield start, held[start - at : end - at].copy()
