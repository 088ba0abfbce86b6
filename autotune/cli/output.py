"""How the commands print times and records."""

from __future__ import annotations

import json
import signal
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from autotune.results.records import Record, duration, gain_text, sizes_text


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def indented(item: object) -> str:
    return textwrap.indent(str(item), "  ")


def record_json(kernel: str, record: Record) -> dict[str, Any]:
    speedup = record.baseline_seconds / record.seconds
    return {
        "kernel": kernel,
        **vars(record),
        "exact": record.exact,
        "speedup": speedup,
        "gain": record.gain,
        "schedule": json.loads(record.schedule.to_json()),
    } | ({"knobs": record.knobs} if record.knobs else {})


def record_text(kernel: str, record: Record) -> str:
    other = {
        "exact": "\nThis schedule is pinned." * record.pinned,
        "nearest": "\nTuned for the sizes above, and proven legal for yours.",
        "similar": "\nTuned for a similar kernel, and proven legal for yours.",
    }[record.origin]
    other += f"\nFrom the experiment `{record.experiment}`." * bool(record.experiment)
    gain = f", baseline {duration(record.baseline_seconds)}: {record.baseline_seconds / record.seconds:.2f}x speed-up"
    if record.baseline_is_estimate:
        gain += "\nThe baseline's time is an estimate: it was too slow, and ran at a reduced size."
    if record.default_seconds and record.gain:
        gain += f"\nDefault {duration(record.default_seconds)}: {gain_text(record.gain, record.gain_interval)}"
    if record.device.startswith("emulated "):
        gain = " on the emulator, which says nothing about a GPU"
    timed = ", with transfers" if record.objective == "host" else ", arrays on the device"
    return (
        f"{kernel} ({sizes_text(record.sizes)}) on {record.device}{timed * (record.target != 'cpu')}{other}\n"
        f"Best {duration(record.seconds)}{gain}\n"
        f"Schedule:\n{indented(record.schedule)}"
    )


def suggest_device_objective(records: Iterable[Record], setting: str) -> None:
    if any(record.target != "cpu" and record.objective == "host" for record in records):
        print(
            "These times include the copies to and from the GPU. If your arrays will live there, "
            f"tune with {setting}: that ranks the kernels alone.",
            file=sys.stderr,
        )


@contextmanager
def resumable() -> Iterator[None]:
    """A scheduler's SIGTERM ends a run as Ctrl-C does."""
    received = [signal.SIGINT]

    def interrupt(*_: object) -> None:
        received.append(signal.SIGTERM)
        raise KeyboardInterrupt

    former = signal.signal(signal.SIGTERM, interrupt)
    try:
        # Ray tells of a lost node on standard output, which is for results.
        with redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        print("Interrupted. Every finished trial is stored: run again to resume.", file=sys.stderr)
        raise typer.Exit(128 + received[-1]) from None
    finally:
        signal.signal(signal.SIGTERM, former)
