"""Tokens for SASL/OAUTHBEARER, from a function of the user's."""

import logging
import pkgutil
import runpy
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from stream.errors import StreamError

log = logging.getLogger(__name__)

_LATEST_EXPIRY = 1e11  # a Unix time past this is in milliseconds


class Token(NamedTuple):
    value: str
    expires: float  # Unix seconds
    principal: str = ""
    extensions: dict[str, str] = {}  # noqa: RUF012


class Tokens:
    """One token serves all clients of a `Cluster`. librdkafka asks from threads of its own."""

    def __init__(self, name: str, config: str | None) -> None:
        """`name` is MODULE:FUNCTION or FILE.py:FUNCTION. The function is called with `config`."""
        self._function, self._config = _load(name), config
        self._lock, self._renew_at = threading.Lock(), 0.0
        self.last: Token | None = None

    def current(self, _config: str | None = None) -> Token:
        """Raises StreamError if the function fails, and the last token has expired."""
        with self._lock:
            now = time.time()
            if self.last is None or now >= self._renew_at:
                try:
                    self.last = self._fetch()
                    self._renew_at = (now + self.last.expires) / 2  # before any client asks again
                except StreamError as error:
                    if self.last is not None:  # librdkafka would not say why
                        log.warning("the Kafka token could not be renewed", extra={"cause": str(error)})
                    if self.last is None or self.last.expires <= time.time():
                        raise
            return self.last

    def _fetch(self) -> Token:
        try:
            given = self._function(self._config)
        except Exception as error:
            raise StreamError(f"--oauth-callback failed: {type(error).__name__}: {error}") from None
        try:
            token = msgspec.convert(given, Token)
        except msgspec.ValidationError as error:  # which names types, and never the token
            raise StreamError(
                f"--oauth-callback must return (token, expiry in Unix seconds): {error}"
            ) from None
        if not token.value or not time.time() < token.expires < _LATEST_EXPIRY:
            raise StreamError(
                f"--oauth-callback must give a token and a future time in Unix seconds: {token.expires:.0f}"
            )
        return token


def _load(name: str) -> Callable[[str | None], Any]:
    source, _, function = name.rpartition(":")
    if not source or not function:
        raise StreamError(f"--oauth-callback must be FILE.py:FUNCTION or MODULE:FUNCTION, not {name!r}")
    try:
        return runpy.run_path(source)[function] if source.endswith(".py") else pkgutil.resolve_name(name)
    except Exception as error:
        raise StreamError(f"cannot load --oauth-callback {name}: {type(error).__name__}: {error}") from None
