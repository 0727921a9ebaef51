"""A loopback TCP proxy that can cut its clients off from the broker, or stage a failover."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scripts.broker import HOST, Broker, free_ports
from tests.faults.wire import StagedFailover, commits_offsets, with_error


class Proxy:
    def __init__(self, target_port: int) -> None:
        self._target = HOST, target_port
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self._requests_pass, self._replies_pass = threading.Event(), threading.Event()
        self._connections: set[socket.socket] = set()
        self.failover: StagedFailover | None = None
        self._mend()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self, *, requests_pass: bool, reset: bool) -> Iterator[None]:
        """Hold traffic back. Afterwards it arrives late, or with `reset` is lost with its connections."""
        self._replies_pass.clear()
        if not requests_pass:
            self._requests_pass.clear()
        try:
            yield
        finally:
            if reset:
                _hang_up(*self._connections.copy())
            self._mend()

    def close(self) -> None:
        _hang_up(self._listener, *self._connections.copy())
        self._listener.close()

    def _mend(self) -> None:
        self._requests_pass.set()
        self._replies_pass.set()

    def _accept(self) -> None:
        with suppress(OSError):  # the listener was closed
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as broker:
            for end in client, broker:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._connections |= {client, broker}
            errors: dict[bytes, int] = {}  # by the correlation ID of the reply that is to carry one
            replies = threading.Thread(target=self._pass_replies, args=(broker, client, errors), daemon=True)
            replies.start()
            self._pass_requests(client, broker, errors)
            replies.join()
            self._connections -= {client, broker}

    def _pass_requests(self, client: socket.socket, broker: socket.socket, errors: dict[bytes, int]) -> None:
        sending = threading.Lock()

        def forward(frame: bytes) -> None:
            if self.failover and (error := self.failover.request(frame)):
                errors[frame[4:8]] = error
            with sending:
                _send(broker, frame)

        for frame in _frames(client):
            self._requests_pass.wait()
            if self.failover and commits_offsets(frame):  # it is held, and records must get past it
                threading.Thread(target=forward, args=(frame,), daemon=True).start()
            else:
                forward(frame)
        _hang_up(client, broker)

    def _pass_replies(self, broker: socket.socket, client: socket.socket, errors: dict[bytes, int]) -> None:
        for frame in _frames(broker):
            self._replies_pass.wait()
            _send(client, with_error(frame, errors.pop(frame[:4])) if frame[:4] in errors else frame)
        _hang_up(client, broker)


def _frames(source: socket.socket) -> Iterator[bytes]:
    """Kafka's requests and replies each follow their length."""
    with suppress(OSError), source.makefile("rb") as stream:
        while (length := int.from_bytes(stream.read(4))) and len(frame := stream.read(length)) == length:
            yield frame


def _send(sink: socket.socket, frame: bytes) -> None:
    with suppress(OSError):  # whoever reads from it will notice too
        sink.sendall(len(frame).to_bytes(4) + frame)


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def proxied_broker(directory: Path, properties: dict[str, str]) -> tuple[Broker, Proxy]:
    """A broker with a second listener, which tells its clients to come back through the proxy."""
    port, hidden_port = free_ports(2)
    proxy = Proxy(hidden_port)
    listening = {
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port},PROXIED://{proxy.address}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }
    listeners = {"PROXIED": hidden_port}
    return Broker(
        port=port, directory=directory, listeners=listeners, properties=properties | listening
    ), proxy
