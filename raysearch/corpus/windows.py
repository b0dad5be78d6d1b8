"""The windows in which a model hears its recordings, and how their answers are joined.

A model is only right on audio that is about as long as its training clips. So a longer recording is heard in windows
of that length, and a recording without speech has no window at all. `raysearch.hearing` decides where they lie.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from raysearch.corpus.utterances import Utterance, Window
from raysearch.features.samples import MAX_CLIP_SECONDS, SAMPLE_RATE

OUTLIER_FACTOR = 4  # a clip of more than this many median lengths does not count towards the longest window
LONGEST_QUANTILE = 0.99
LONGEST_SLACK = 1.1  # a clip that is only this much longer is better heard whole than in halves
SHORTEST_LIMIT = 1.0  # seconds. No window limit is lower, since the speech detector needs some context


def window_lengths(train_seconds: Sequence[float], limit: float) -> tuple[float, float]:
    """Return the typical and the longest window, in seconds, for a model trained on recordings of these lengths.

    `limit` is the most that the model may be given at once.
    """
    lengths = np.asarray(train_seconds)
    median = float(np.median(lengths))
    if median > limit:
        return round(limit * 2 / 3, 2), limit
    ordinary = lengths[lengths <= min(OUTLIER_FACTOR * median, limit)]
    longest = LONGEST_SLACK * float(np.quantile(ordinary, LONGEST_QUANTILE))
    longest = min(max(longest, SHORTEST_LIMIT), limit)
    return round(max(median, SHORTEST_LIMIT / 2), 2), round(longest, 2)


def transcript_of_window(recording: Utterance) -> str:
    """Return the transcript for each window of a recording.

    A clip's transcript describes all of its windows. A long recording's would mostly describe other windows, so its
    windows get none.
    """
    return recording.transcript if recording.seconds <= MAX_CLIP_SECONDS else ""


def as_one_window(recording: Utterance) -> Utterance:
    """Return the recording with a single window that covers all of it."""
    return replace(recording, windows=(Window(0, round(recording.seconds * SAMPLE_RATE), recording.digest),))


def clips_of(recording: Utterance) -> list[Utterance]:
    """Return each window as an utterance, with the recording's label and attributes."""
    if recording.windows is None:
        return [recording]
    return [_window_as_clip(recording, window) for window in recording.windows]


def _window_as_clip(recording: Utterance, window: Window) -> Utterance:
    if window.digest == recording.digest:  # the window is the whole recording
        return recording
    return replace(
        recording,
        digest=window.digest,
        seconds=window.length / SAMPLE_RATE,
        transcript=transcript_of_window(recording),
        windows=None,
        cut_from=(recording, window.first),
        alteration=None,
    )


def joined_scores(scores: np.ndarray, owners: np.ndarray, shares: np.ndarray, recordings: int) -> np.ndarray:
    """Join the windows' log-probabilities [windows, labels] into their recordings' [recordings, labels].

    `owners` has the index of each window's recording. A recording's probabilities are the mean of its windows',
    weighted by `shares`. They are NaN for a recording with no window.
    """
    if np.array_equal(owners, np.arange(recordings)):  # each is one window
        return scores.astype(np.float64)
    joined = np.full((recordings, scores.shape[1]), -np.inf)
    np.logaddexp.at(joined, owners, scores + np.log(shares)[:, None])
    joined[np.bincount(owners, minlength=recordings) == 0] = np.nan
    return joined


@dataclass(frozen=True)
class Windows:
    """All windows of some recordings, in order."""

    recordings: Sequence[Utterance]
    clips: list[Utterance]
    owners: np.ndarray  # [windows]: the index of each one's recording
    shares: np.ndarray  # [windows]: each one's share of what is heard of its recording, so that a recording counts once

    @classmethod
    def of(cls, recordings: Sequence[Utterance]) -> Windows:
        by_recording = [clips_of(recording) for recording in recordings]
        clips = [clip for recording_clips in by_recording for clip in recording_clips]
        owners = np.repeat(np.arange(len(recordings)), [len(recording_clips) for recording_clips in by_recording])
        seconds = np.array([clip.seconds for clip in clips])
        return cls(recordings, clips, owners, seconds / np.bincount(owners, seconds)[owners])

    def joined(self, scores: np.ndarray) -> np.ndarray:
        """Join the windows' log-probabilities into their recordings'."""
        return joined_scores(scores, self.owners, self.shares, len(self.recordings))
