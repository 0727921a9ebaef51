"""As much of Kafka's protocol as it takes to stage a failover on one broker."""

import struct
import threading
import time

_PRODUCE, _INIT_PRODUCER_ID, _END_TXN, _TXN_OFFSET_COMMIT = 0, 22, 26, 28
_NOT_LEADER, _NOT_COORDINATOR = 6, 16
# For each of these requests: the versions whose replies are laid out as below, where the topics begin
# in a reply, and the bytes of one partition in a reply without errors.
_LAYOUTS = {_PRODUCE: (range(9, 13), 5, 33), _TXN_OFFSET_COMMIT: (range(3, 6), 9, 7)}


class StagedFailover:
    """What a producer sees when the broker that leads a topic and coordinates its group dies.

    Its records are stored but reported as failed, and then its offsets are refused. That lasts
    until it ends the transaction.
    """

    def __init__(self, topic: str) -> None:
        self._topic = topic.encode()
        self._refused = False
        self._stored, self.over = threading.Event(), threading.Event()

    def request(self, frame: bytes) -> int | None:
        """The error to put in the reply to this request, if any."""
        key, version = struct.unpack_from(">hh", frame)
        if self._refused and key in (_END_TXN, _INIT_PRODUCER_ID):
            self.over.set()
        if self.over.is_set() or key not in _LAYOUTS:
            return None
        assert version in _LAYOUTS[key][0], f"version {version} of request {key} may be laid out otherwise"
        if key == _PRODUCE:
            if self._topic not in frame:
                return None
            self._stored.set()
            return _NOT_LEADER
        if not self._stored.wait(3):  # this transaction has no records for the topic
            return None
        time.sleep(0.2)  # for the reply to reach the producer
        self._refused = True
        return _NOT_COORDINATOR


def commits_offsets(request: bytes) -> bool:
    return int.from_bytes(request[:2]) == _TXN_OFFSET_COMMIT


def with_error(reply: bytes, error: int) -> bytes:
    """Fail each partition of the reply's first topic. Names and lists are short, so lengths take a byte."""
    _, topics_at, size = _LAYOUTS[_PRODUCE if error == _NOT_LEADER else _TXN_OFFSET_COMMIT]
    count_at = topics_at + 1 + reply[topics_at + 1]
    changed = bytearray(reply)
    for place in range(reply[count_at] - 1):
        struct.pack_into(">h", changed, count_at + 1 + place * size + 4, error)
    return bytes(changed)
