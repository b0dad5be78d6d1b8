"""Whether the channels of a recording hold different voices, as the two sides of a call do."""

from collections.abc import Sequence

import numpy as np

from raysearch.hearing.listener import Activity
from raysearch.hearing.segments import loudness

CLEAR_SPEECH = 0.5  # the probability from which a frame counts here
LEAD_DECIBELS = 10  # by which a channel must be louder than all others, for a voice to be its own
MIN_FRAMES = 10  # a third of a second


def hold_different_voices(channels: Sequence[Activity]) -> bool:
    """Return whether at least two channels each have speech in which they are clearly the loudest.

    One voice in several channels keeps one balance between them, so it can lead in only one.
    """
    levels = np.array([loudness(channel.levels) for channel in channels])
    leading_channels = 0
    for number, channel in enumerate(channels):
        lead = levels[number] - np.delete(levels, number, axis=0).max(axis=0)
        is_leading_speech = (channel.speech >= CLEAR_SPEECH) & (lead >= LEAD_DECIBELS)
        if is_leading_speech.sum() >= MIN_FRAMES:
            leading_channels += 1
    return leading_channels >= 2
