"""Callbacks for `--oauth-callback`. The tokens are unsigned, which the test's broker is set to take."""

import base64
import json
import time
from pathlib import Path

LIFE = 3  # seconds, of a brief token


def unsigned(seconds, **claims):
    now = time.time()
    parts = {"alg": "none"}, {"iat": now - 1, "exp": now + seconds, **claims}
    encoded = (base64.urlsafe_b64encode(json.dumps(it).encode()).decode().rstrip("=") for it in parts)
    return ".".join([*encoded, ""]), now + seconds


def brief(path):
    """Fails once if that file exists."""
    if Path(path).exists():
        Path(path).unlink()
        raise ConnectionError("the issuer is down")
    return unsigned(LIFE, sub="sketchcf")


def nameless(_):
    return unsigned(60)


def in_milliseconds(_):
    return "the-token", 1000 * time.time()


def bare(_):
    return "the-token"


def failing(_):
    raise PermissionError("no credentials")
