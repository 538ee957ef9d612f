"""Failures that are explained to the user instead of shown as a traceback."""


class Failure(Exception):
    """Something outside the user's input went wrong. The message is shown as it is."""

    exit_code = 1


class InputError(Failure):
    """Bad usage, config or file."""

    exit_code = 2
