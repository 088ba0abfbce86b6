"""Runs binaries on private copies of the arguments. It lives in the worker's child process."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from autotune.ir.errors import KernelFault
from autotune.ir.nodes import Storage
from autotune.measure.comparison import DIRECTED_ROUNDING, Expectation, nudged, poison, rounding
from autotune.measure.workload import Measurement, Reference, Status, Workload
from autotune.targets.cupy_device import cupy_module
from autotune.targets.executable import Binary, Executable

_ENOUGH_SECONDS = 0.08
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 15
# A candidate this many times slower than the best cannot win by any luck in timing.
_HOPELESS = 3.0
_MOST_ROUNDS = 15
# A run this long is warm for nearly all of its time, and too dear to repeat.
_LONG_SECONDS = 0.3


class Bench:
    def __init__(self, workload: Workload, announce: Callable[[float | None], None]) -> None:
        """`announce` tells the parent how long the next run may take; None ends the run."""
        self.workload = workload
        self.announce = announce
        self.baseline = Executable(workload.baseline)
        start = dict(workload.arrays) | self.baseline.temporaries(workload.arrays, workload.sizes)
        for name in workload.poisoned | (start.keys() - workload.arrays.keys()):
            start[name] = start[name].copy()
            poison(start[name])
        self.start = {name: start[name] for name in workload.outputs}
        artifact = workload.baseline.artifact
        resident = {c.name for c in artifact.containers if c.storage is Storage.DEVICE}
        self.pristine = {
            n: cupy_module().asarray(a) if n in resident else a for n, a in start.items()
        }
        self.arrays = {name: array.copy() for name, array in self.pristine.items()}
        self.expectations: list[Expectation] = []
        self.baseline_seconds = 0.0
        self.probes: list[Callable[[], None]] = [
            self._probe_inputs,
            *(partial(self._probe_rounding, mode) for mode in DIRECTED_ROUNDING),
        ]
        self.laps: dict[str, float] = {}

    def _run(self, executable: Executable, deadline: float) -> float:
        """One run from the caller's data. Restoring it is not part of the time."""
        for name in executable.artifact.written & self.arrays.keys():
            self.arrays[name][...] = self.pristine[name]
        arrays = self.arrays | executable.temporaries(self.arrays, self.workload.sizes)
        self.announce(deadline)
        with executable.timing_nests() as self.laps:
            seconds = executable.time(arrays, self.workload.sizes)
        self.announce(None)
        return seconds

    def _outputs(self) -> dict[str, Any]:
        arrays = ((name, self.arrays[name]) for name in self.workload.outputs)
        return {name: a if isinstance(a, np.ndarray) else a.get() for name, a in arrays}

    def run_baseline(self, deadline: float) -> Reference:
        samples = [self._run(self.baseline, deadline)]
        outputs = {name: array.copy() for name, array in self._outputs().items()}
        while len(samples) < 5 and sum(samples) < 0.5:
            samples.append(self._run(self.baseline, deadline))
        return Reference(outputs, statistics.median(samples[1:] or samples))

    def expect(self, reference: Reference) -> None:
        self.baseline_seconds = reference.seconds
        self.expectations = [
            Expectation(name, expected, self.workload.depth, expected != self.start[name])
            for name, expected in reference.outputs.items()
        ]

    def _mismatch(self) -> str:
        found = self._outputs()
        doubted = [e for e in self.expectations if e.mismatch(found[e.name])]
        # Each probe costs a run of the baseline, so it waits until it is needed.
        while self.probes and doubted and all(e.tolerance is not None for e in doubted):
            found = {name: array.copy() for name, array in found.items()}
            with suppress(KernelFault):
                self.probes.pop(0)()
            doubted = [e for e in doubted if e.mismatch(found[e.name])]
        return doubted[0].mismatch(found[doubted[0].name]) if doubted else ""

    def _probe_rounding(self, mode: int) -> None:
        with rounding(mode):
            self._run(self.baseline, 5 * self.baseline_seconds + 5)
        outputs = self._outputs()
        for expectation in self.expectations:
            expectation.allow_for(outputs[expectation.name])

    def _probe_inputs(self) -> None:
        saved = self.pristine, self.arrays
        # Scalars often steer the work, and device arrays stay as they are.
        self.pristine = {
            name: nudged(a) if isinstance(a, np.ndarray) and a.ndim else a
            for name, a in self.pristine.items()
        }
        self.arrays = {name: array.copy() for name, array in self.pristine.items()}
        try:
            self._run(self.baseline, 5 * self.baseline_seconds + 5)
            outputs = self._outputs()
        finally:
            self.pristine, self.arrays = saved
        for expectation in self.expectations:
            expectation.allow_for_nudge(outputs[expectation.name])

    def _checked_run(self, executable: Executable, deadline: float) -> Measurement:
        try:
            seconds = self._run(executable, deadline)
        except KernelFault as fault:
            return Measurement(
                Status.WRONG, reason=f"it raises where the baseline does not: {fault}"
            )
        laps = self.laps  # the comparison may run the baseline
        if problem := self._mismatch():
            return Measurement(Status.WRONG, reason=problem)
        return Measurement(Status.OK, (seconds,), laps=laps)

    def check(self, binary: Binary, deadline: float) -> Measurement:
        return self._checked_run(Executable(binary), deadline)

    def measure(self, binary: Binary, best: float, deadline: float) -> Measurement:
        """Check, then time. The checked run also warms up."""
        executable = Executable(binary)
        first = self._checked_run(executable, deadline)
        if first.seconds is None:
            return first
        # A device's first run also loads code, so only a long one on the CPU can be judged.
        is_long = first.seconds > min(max(2 * _HOPELESS * best, 0.05), _LONG_SECONDS)
        cold_but_clear = is_long and not binary.artifact.calls
        samples = [first.seconds if cold_but_clear else self._run(executable, deadline)]
        laps = [first.laps if cold_but_clear else self.laps]
        if samples[0] > _HOPELESS * best + 1e-4:
            reason = f"cut short at {samples[0] / best:.1f} times the best time so far"
            return Measurement(Status.PRUNED, tuple(samples), reason, laps[0])
        began = time.perf_counter()
        while len(samples) < _MOST_SAMPLES:
            spent = time.perf_counter() - began + samples[0]
            if spent > _ENOUGH_SECONDS and (
                len(samples) >= _FEWEST_SAMPLES or spent > _LONG_SECONDS
            ):
                break
            samples.append(self._run(executable, deadline))
            laps.append(self.laps)
        typical = {name: statistics.median(run[name] for run in laps) for name in laps[0]}
        return Measurement(Status.OK, tuple(samples), laps=typical)

    def retime(
        self, binaries: Sequence[Binary], budget: float, deadline: float
    ) -> list[Measurement]:
        """Time by turns, so that a slow spell of the machine hits all alike."""
        executables = [Executable(binary) for binary in binaries]
        began = time.perf_counter()
        checks = [self._checked_run(executable, deadline) for executable in executables]
        samples = {
            n: [s for s in check.samples if s > _LONG_SECONDS and not binaries[n].artifact.calls]
            for n, check in enumerate(checks)
            if check.samples
        }
        for turn in range(_MOST_ROUNDS):
            enough = all(
                len(s) >= _FEWEST_SAMPLES or sum(s) > _LONG_SECONDS for s in samples.values()
            )
            if enough and time.perf_counter() - began > budget:
                break
            for n in sorted(samples, key=lambda n: (n + turn) % len(binaries)):
                samples[n].append(self._run(executables[n], deadline))
        return [
            Measurement(Status.OK, tuple(samples[n])) if n in samples else c
            for n, c in enumerate(checks)
        ]
