"""How near each study's best comes to what its device can do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from autotune.results.charts import plot
from autotune.results.markup import Row


class Roofs(NamedTuple):
    """Billions a second: of operations by their kind, and of bytes."""

    rates: dict[str, float]
    bandwidth: float
    note: str


def roofs_of(rows: Sequence[Row]) -> Roofs | None:
    """Those of one device, from any of its studies."""
    for details in (row["details"] for row in rows):
        if peaks := details.get("peaks"):
            # A vector holds twice as many of the narrower.
            rates = {"float64": peaks["flops"] / 1e9, "float32": 2 * peaks["flops"] / 1e9}
            return Roofs(
                rates, peaks["bytes"] / 1e9, "Data that stays in a cache can pass the roof."
            )
        if sheet := details.get("data sheet"):
            note = (
                f"The roofs are not measured: they are from the data sheet of the {sheet['card']}."
            )
            return Roofs(
                {n: sheet[n] for n in ("float64", "float32", "tensor")}, sheet["bytes"], note
            )
    return None


def _point(row: Row) -> tuple[float, float]:
    operations, size = row["details"]["operations"], max(row["details"]["bytes"], 1)
    return operations / size, operations / row["best_seconds"] / 1e9


def share_of_roof(row: Row, roofs: Roofs | None) -> str:
    """Of the lower of the two roofs that apply to it."""
    if not roofs or not row["details"].get("operations"):
        return ""
    kind = row["details"].get("arithmetic", "float64")
    (intensity, rate), peak = _point(row), roofs.rates.get(kind, roofs.rates["float32"])
    limit, name = min((peak, kind), (intensity * roofs.bandwidth, "memory"))
    return f"{rate / limit:.0%} of {name}" if limit else ""


def roofline(device: str, rows: Sequence[Row]) -> Iterator[str]:
    dots: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        if row["details"].get("operations"):
            dots.setdefault(row["kernel"], []).append(_point(row))
    if not dots:
        return
    lines, intensities = {}, [x for points in dots.values() for x, _ in points]
    rates, bandwidth, note = roofs_of(rows) or Roofs({}, 1, "")
    for name, rate in ((name, rate) for name, rate in rates.items() if rate):
        ridge, last = rate / bandwidth, max(*intensities, max(rates.values()) / bandwidth)
        corners = min(*intensities, ridge) / 2, ridge, 2 * last
        lines[f"{name} roof"] = [(x, min(x, ridge) * bandwidth) for x in corners]
    yield f"<h2>Roofline of {escape(device)}</h2>"
    yield f"<p>Counts are upper bounds from the loops. {escape(note)}</p>"
    yield plot(
        lines, dots, "operations a byte of arguments", "billion operations a second", True, 720
    )
