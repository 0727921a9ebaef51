"""Opening a port."""

import errno
import socket

from stream.errors import StreamError


def listen(host: str, port: int | None, default: int, option: str) -> socket.socket:
    """Listen on the port given. Without one, on the default, or on a free port if that is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, default if port is None else port), family=family, backlog=512)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(host, 0, default, option)
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise StreamError(f"cannot listen on {host} port {port or default} ({option}): {cause}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
