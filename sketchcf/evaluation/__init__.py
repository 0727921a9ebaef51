"""How much accuracy sketches of each size cost on given ratings. Start with `evaluate`.

What is imported here is what the service may use.
"""

from typing import Any

from sketchcf.evaluation.report import (
    MAX_EVENTS,
    NEIGHBORS,
    TOP,
    EvaluationSettings,
    Foresight,
    Measures,
    Replay,
    Report,
)


def __getattr__(name: str) -> Any:
    """Import `evaluate` at first use: the command line reads the settings without waiting for Numba."""
    if name != "evaluate":
        raise AttributeError(f"module 'sketchcf.evaluation' has no attribute {name!r}")
    from sketchcf.evaluation.run import evaluate

    return evaluate
