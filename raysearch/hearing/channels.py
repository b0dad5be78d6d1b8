"""Whether the channels of a recording hold different voices, as the two sides of a call do."""

from collections.abc import Sequence

import numpy as np

from raysearch.hearing.listener import Activity
from raysearch.hearing.segments import loudness

CLEAR_SPEECH = 0.5  # the probability from which a frame counts here
LEAD_DECIBELS = 10  # by which a channel must be louder than all others, for a voice to be its own
MIN_FRAMES = 10  # a third of a second


def hold_different_voices(channels: Sequence[Activity]) -> bool:
    """One voice in several channels keeps one balance between them. Two voices each lead in a channel of their own."""
    levels = np.array([loudness(channel.levels) for channel in channels])
    leading = 0
    for number, channel in enumerate(channels):
        lead = levels[number] - np.delete(levels, number, axis=0).max(axis=0)
        own_speech = (channel.speech >= CLEAR_SPEECH) & (lead >= LEAD_DECIBELS)
        leading += own_speech.sum() >= MIN_FRAMES
    return bool(leading >= 2)
