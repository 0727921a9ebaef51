"""Logs go to standard error: readable on a terminal, JSON lines elsewhere.

Use the standard `logging` module, with values in `extra`.
"""

import logging
import sys


def printable(text: str) -> str:
    """Users' text for a terminal: control characters, line breaks among them, are spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if self.formatter is None:
            self.formatter = _formatter()
        # Looked up each time, because a progress bar replaces the stream to print above itself.
        print(self.format(record), file=sys.stderr, flush=True)


def _formatter() -> logging.Formatter:
    # Imported at the first line logged: most queries log nothing, and should start quickly.
    import structlog

    readable = sys.stderr.isatty()
    return structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[
            structlog.stdlib.add_log_level,
            structlog.stdlib.ExtraAdder(),
            structlog.processors.TimeStamper("%H:%M:%S" if readable else "iso", utc=not readable),
            # Plain tracebacks: the rich ones print local variables, which may be secrets.
            structlog.processors.format_exc_info,
        ],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.dev.ConsoleRenderer(
                repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
            )
            if readable
            else structlog.processors.JSONRenderer(),
        ],
    )


def configure_logs() -> None:
    logging.root.handlers = [_Handler()]
    logging.root.setLevel(logging.WARNING)
    for package in "sketchcf", "stream":
        logging.getLogger(package).setLevel(logging.INFO)
