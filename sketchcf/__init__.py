"""User similarity from min-hash sketches of ratings. Start with `Model`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sketchcf.model import Model
    from sketchcf.results import (
        HeldRating,
        Holdings,
        Lift,
        Lookalike,
        Neighbor,
        Prediction,
        Recommendation,
        Similarity,
        UnknownUserError,
    )
    from sketchcf.settings import LinearFunctions, SearchSettings, SketchSettings

    __version__: str

__all__ = [
    "HeldRating",
    "Holdings",
    "Lift",
    "LinearFunctions",
    "Lookalike",
    "Model",
    "Neighbor",
    "Prediction",
    "Recommendation",
    "SearchSettings",
    "Similarity",
    "SketchSettings",
    "UnknownUserError",
]

_MODULES = "settings", "results", "model"


def __getattr__(name: str) -> Any:
    """Import at first use: the command line reads the settings without waiting for Numba."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("sketchcf")
    for module in _MODULES if name in __all__ else ():
        if hasattr(loaded := importlib.import_module(f"sketchcf.{module}"), name):
            return getattr(loaded, name)
    raise AttributeError(f"module 'sketchcf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
