"""Failures that are shown to people as one line: what went wrong, where, and the fix."""


class Error(Exception):
    """The work could not be done."""

    exit_status = 1


class UsageError(Error):
    """A flag, a setting or a request is wrong."""

    exit_status = 2


class NotFound(Error):
    """The capture that was asked for does not exist."""
