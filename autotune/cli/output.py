"""How the commands print times and records."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from autotune.results.records import Record


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def indented(item: object) -> str:
    return textwrap.indent(str(item), "  ")


def sizes_text(sizes: Mapping[str, int]) -> str:
    shapes: dict[str, list[str]] = {}
    for name, size in sizes.items():
        shapes.setdefault(name.partition(".shape")[0], []).append(str(size))
    return ", ".join(f"{name} {'x'.join(extents)}" for name, extents in shapes.items())


def record_json(kernel: str, record: Record) -> dict[str, Any]:
    speedup = record.baseline_seconds / record.seconds
    return {
        "kernel": kernel,
        **vars(record),
        "speedup": speedup,
        "schedule": json.loads(record.schedule.to_json()),
    }


def record_text(kernel: str, record: Record) -> str:
    other = "" if record.exact else "\nTuned for the sizes above, and proven legal for yours."
    return (
        f"{kernel} ({sizes_text(record.sizes)}) on {record.device}{other}\n"
        f"Best {duration(record.seconds)}, baseline {duration(record.baseline_seconds)}: "
        f"{record.baseline_seconds / record.seconds:.2f}x speed-up\n"
        f"Schedule:\n{indented(record.schedule)}"
    )
