"""Structures that are worked out from the profiles."""

from abc import ABC, abstractmethod

from sketchcf.kernels.compiled import Array


class Derived(ABC):
    """The population builds one at first use, and drops it at the next change."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


class Maintained(Derived):
    """One that is told of each change instead.

    Item and user numbers may have grown since the last call. Either call may name users
    whose profile is empty.
    """

    @abstractmethod
    def remove(self, users: Array) -> None:
        """These users' profiles are about to change."""

    @abstractmethod
    def add(self, users: Array) -> None:
        """These users' profiles have changed."""

    def prefers_rebuild(self, changes: int) -> bool:
        """Whether to be dropped, and built anew when next needed, in place of taking this many changes."""
        return False
