"""The failures that mpirank expects. Each is told to the user as one message, without a traceback."""


class MpirankError(Exception):
    """The work could not be done, though the call and its input were sound."""

    exit_status = 1


class InputError(MpirankError, ValueError):
    """A wrong call or bad input. The message names the cause and, where there is one, the cure."""

    exit_status = 2


class NothingLeft(InputError):
    """A log was read, and its rules dropped every row."""


class Diverged(MpirankError):
    """Training with these settings gave no usable model."""
