"""What is remembered of a run between passes. A status reads it, so it loads no reader."""

from enum import Enum

import msgspec


class Choice(str, Enum):
    """Which readers take a run that has both raw files and parsed output."""

    ORIGINALS = "originals"
    """The raw files are tried first."""
    STAND_INS = "stand-ins"
    """The raw files were read to their end, and gave no device work."""
    ORIGINALS_AFTER_ALL = "originals after all"
    """The parsed output then gave nothing either."""


class RunProgress(msgspec.Struct):
    """How far one run has been read."""

    states: dict[str, msgspec.Raw] = {}
    """What each reader remembers, by the reader's name."""
    choice: Choice = Choice.ORIGINALS
