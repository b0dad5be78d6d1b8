"""Checks a message by what it names, so that its sentences can be reworded without failing a test."""

import re


def numbers_in(message):
    """Return the whole numbers that stand alone in the message, in order."""
    return [int(number) for number in re.findall(r"(?<![\w./-])\d+(?![\w/-]|\.\d)", message)]


def mentions(message, *things):
    """Return whether the message has each of these counts, keys, flags, files or values."""
    return all(thing in numbers_in(message) if isinstance(thing, int) else str(thing) in message for thing in things)
