"""The file runner: the worker's steps and store, driven by batches in place of Kafka."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from sketchcf.events import ERASE, NEVER, Events
from sketchcf.population import is_ample, sketch_batch
from sketchcf.results import NeighborList
from sketchcf.shards import Everyone
from sketchcf.sketch import SLICE, Batch
from stream.errors import StreamError
from stream.settings import ListSettings
from stream.state.state import State
from stream.state.store import PAIRS
from stream.state.written import WrittenLists
from stream.steps.lists.forms import PairKey
from stream.steps.match import Matcher

_PARTITION = 0
_ROUND = 8192


class Publication(NamedTuple):
    searched: int
    lines: list[bytes]  # the lists or pairs that changed, as JSON


class RemovedPair(PairKey, frozen=True, gc=False):
    """The line of a pair that has left its list."""

    removed: bool = True


class FileRunner:
    def __init__(self, state: State, lists: ListSettings) -> None:
        self._state, self._population, self._lists = state, state.population, lists
        self._matcher: Matcher | None = None
        self._waiting = Batch()
        self._horizon = NEVER
        self.ignored = 0  # events that an erase mark dropped
        self._written = WrittenLists(state)
        self._form = state.store.output_form()
        self._erased: set[bytes] = set()
        # False in a directory from before erasures were scrubbed, or whose last run was cut short.
        self._scrubbed = state.store.is_scrubbed()
        state.store.set_scrubbed(self._scrubbed)

    @property
    def owed_to_erased(self) -> int:
        """How many erased users have a list in earlier output that no empty one has followed."""
        return self._written.owed_to_erased

    def require_form(self) -> None:
        """Output must be of the form that was written before."""
        if self._form not in (None, self._lists.output_form):
            raise StreamError(
                f"the state directory {self._state.directory} has written its output as {self._form}, "
                f"not {self._lists.output_form}; give --output-form {self._form}, or another --state"
            )

    def require_no_removals(self, will_erase: bool) -> None:
        """For a run without output. Once an erased ID is scrubbed, no later run could remove its pairs."""
        if self._form == "pairs" and (will_erase or not self._scrubbed):
            raise StreamError(
                f"the state directory {self._state.directory} has written pairs, and those of erased users "
                "must be removed in this run; give --output and --output-form pairs"
            )

    def add(self, events: Events) -> None:
        if len(erases := np.flatnonzero(events.ops == ERASE)):
            self._erased.update(events.users.take(erases).to_bytes())
            self._scrubbed = False
            self._state.store.set_scrubbed(False)
        self._waiting.add(events)
        if is_ample(self._waiting):
            self._apply()

    def finish(self) -> None:
        """Apply all that was added, and make it durable. Written pairs keep erased IDs until `publish`."""
        self._apply()
        # Only now, because a file may hold a user's newer ratings anywhere.
        self._horizon = self._population.horizon()
        self._apply()
        if not self._scrubbed and self._form != "pairs":
            self._erased |= self._written.forget_erased(self._erased)
            self._scrub()
        self._state.store.sync()

    def publish(self, earlier: Iterable[bytes] = ()) -> Iterator[Publication]:
        """The lists that changed, in rounds. A round counts as published when the next is asked for.

        `earlier` has the users of earlier output, for the IDs of those who were erased since.
        """
        matcher = self._matcher = self._matcher or self._new_matcher()
        while not matcher.is_settled:
            self._population.renew_index(wait=True)
            for update in list(matcher.round(_ROUND, 0)):
                _, keys, values, _ = update.records
                yield from self._publish(len(update.waiting.users), dict(zip(keys, values, strict=True)))
                matcher.commit(update, 0)
        if owed := self._written.owed(chain(self._erased, self._users(), earlier)):
            yield from self._publish(0, dict.fromkeys(owed))
        if not self._scrubbed:
            self._scrub()

    def _scrub(self) -> None:
        self._state.store.scrub()
        self._state.store.set_scrubbed(True)
        self._scrubbed, self._matcher = True, None

    def _users(self) -> Iterator[bytes]:
        yield from self._population.ids().to_bytes()

    def _publish(self, searched: int, records: dict[bytes, bytes | None]) -> Iterator[Publication]:
        if records and self._form is None:
            self._form = self._lists.output_form
            self._state.store.set_output_form(self._form)
        yield Publication(searched, [value or self._removal(key) for key, value in records.items()])
        if self._form == "pairs":
            self._state.store.write(PAIRS, records)
        else:
            self._written.note(records)

    def _removal(self, key: bytes) -> bytes:
        if self._form == "pairs":
            return msgspec.json.encode(msgspec.json.decode(key, type=RemovedPair))
        return msgspec.json.encode(NeighborList(key.decode(), []))

    def _new_matcher(self) -> Matcher:
        matcher = Matcher(Everyone(self._population), replace(self._lists, min_interval="0s"), partitions=1)
        for published in (
            self._state.store.scan(PAIRS, SLICE) if self._form == "pairs" else self._written.scan()
        ):
            matcher.remember(published)
        matcher.adopt([_PARTITION], 0)
        return matcher

    def _apply(self) -> None:
        batch, self._waiting = self._waiting, Batch()
        for change in sketch_batch(self._population, batch, self._state.fetcher(_PARTITION), self._horizon):
            self.ignored += change.ignored
            changed = self._state.commit(change, _PARTITION)
            if self._matcher:
                self._matcher.note(changed, 0)
        self._population.tidy_items()
