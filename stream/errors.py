"""Failures that the operator can mend."""


class StreamError(Exception):
    """Its message is one line with the cause and the remedy. Commands print it without a traceback."""
