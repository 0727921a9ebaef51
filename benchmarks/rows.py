"""One measured figure, with its peer and its target."""

import math
from dataclasses import dataclass

HEADINGS = ("measure", "sketchcf", "beside", "its figure", "lead", "target", "met")


@dataclass(frozen=True)
class Row:
    """A target bounds the lead where the row has something beside it, and otherwise the value."""

    measure: str
    value: float
    unit: str
    beside: str = ""
    beside_value: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def lead(self) -> float | None:
        """How many times better our figure is. More is better for a rate, and less for anything else."""
        if self.beside_value is None or min(self.value, self.beside_value) <= 0:
            return None
        if math.inf in (self.value, self.beside_value):
            return None
        ratio = self.value / self.beside_value
        return ratio if self.unit.endswith("/s") else 1 / ratio

    @property
    def met(self) -> bool | None:
        if self.at_least is None and self.at_most is None:
            return None
        judged = self.lead if self.beside else self.value
        if judged is None:
            return False
        return judged >= self.at_least if self.at_least is not None else judged <= self.at_most

    def cells(self) -> tuple[str, ...]:
        target_unit = "x" if self.beside else self.unit
        target = ""
        if self.at_least is not None:
            target = f"≥ {quantity(self.at_least, target_unit)}"
        elif self.at_most is not None:
            target = f"≤ {quantity(self.at_most, target_unit)}"
        return (
            self.measure,
            quantity(self.value, self.unit),
            self.beside,
            quantity(self.beside_value, self.unit),
            quantity(self.lead, "x"),
            target,
            {True: "yes", False: "no", None: ""}[self.met],
        )


def quantity(value: float | None, unit: str) -> str:
    """Three significant digits, which is more than a rerun repeats."""
    if value is None:
        return ""
    rounded = float(f"{value:.3g}")
    number = f"{rounded:,.0f}" if math.isfinite(rounded) and abs(rounded) >= 100 else f"{rounded:g}"
    return f"{number}{unit}" if unit in ("", "x", "%") else f"{number} {unit}"
