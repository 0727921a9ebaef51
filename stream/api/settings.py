"""Settings of the API, and its token."""

import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from sketchcf.settings import require_range
from stream.errors import StreamError

# The token is no option, because other users of a machine can read a command line.
TOKEN_VARIABLE = "SKETCHCF_API_TOKEN"
HOW_TO_GIVE_A_TOKEN = f"set {TOKEN_VARIABLE}, or give --api-token-file"
_TOKEN = re.compile(r"[!-~]{16,1024}")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class TokenSettings:
    api_token_file: Annotated[Path | None, f"A file with the API's token. Or set {TOKEN_VARIABLE}."] = None

    def token(self) -> str | None:
        token, where = os.environ.get(TOKEN_VARIABLE), TOKEN_VARIABLE
        if self.api_token_file:
            with self.api_token_file.open(encoding="utf-8-sig", errors="replace") as file:
                token, where = file.read(4096), str(self.api_token_file)
        if token is not None and not _TOKEN.fullmatch(token := token.strip()):
            raise StreamError(
                f"the API token in {where} must be 16 to 1,024 ASCII characters without spaces; "
                "`openssl rand -hex 32` makes one"
            )
        return token


@dataclass(frozen=True)
class ApiSettings(TokenSettings):
    api_port: Annotated[int | None, "Port of the query API; 0 picks one.  [default: 8080 if free]"] = None
    api_host: Annotated[str, "Address to serve it on. Beyond loopback it needs a token."] = "127.0.0.1"

    def __post_init__(self) -> None:
        require_range("api_port", self.api_port or 0, 0, 65_535)

    def token(self) -> str | None:
        token = super().token()
        if token is None and not is_loopback(self.api_host):
            raise StreamError(
                f"--api-host {self.api_host!r} is beyond loopback, so the API needs a token; "
                f"{HOW_TO_GIVE_A_TOKEN}"
            )
        return token
