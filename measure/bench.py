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
from autotune.measure.comparison import DIRECTED_ROUNDING, Expectation, nudged, poison, rounding
from autotune.measure.copies import Copies
from autotune.measure.device_timer import DeviceTimer
from autotune.measure.workload import Measurement, Reference, Status, Workload
from autotune.targets.executable import Binary, Executable
from autotune.targets.frames import shape_of
from autotune.targets.gpu.arrays import Place, on_host

_ENOUGH_SECONDS = 0.08
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 15
# A candidate this many times slower than the best cannot win by any luck in timing.
_HOPELESS = 3.0
_MOST_ROUNDS = 15
# A run this long needs no warm-up, and is too expensive to repeat.
_LONG_SECONDS = 0.3


class Bench:
    def __init__(
        self, workload: Workload, place: Place | None, announce: Callable[[float | None], None]
    ) -> None:
        """`announce` sends the parent a time limit before each run, and None after the run."""
        self.workload, self.place, self.announce = workload, place, announce
        self.baseline = Executable(workload.baseline)
        results = {
            c.name: np.empty(shape_of(c, workload.sizes), c.dtype)
            for c in self.baseline.artifact.results
        }
        self.start = dict(workload.arrays) | results
        for name in workload.poisoned | results.keys():
            self.start[name] = self.start[name].copy()
            poison(self.start[name])
        self.copies = Copies(self.start, workload.resident, place)
        self.expectations: list[Expectation] = []
        self.baseline_seconds = 0.0
        self.probes: list[Callable[[], None]] = [
            self._probe_inputs,
            *(partial(self._probe_rounding, mode) for mode in DIRECTED_ROUNDING),
        ]
        self.nest_seconds: dict[str, float] = {}

    def _run(self, executable: Executable, deadline: float) -> float:
        """Restore the caller's data, and time one run on it. Restoring is not timed."""
        (arrays,) = self.copies.restored(executable.artifact.written)
        self.announce(deadline)
        with executable.timing_nests() as self.nest_seconds:
            seconds = executable.run(arrays, self.workload.sizes, self.place)
        if self.place:
            began = time.perf_counter()
            self.place.wait()
            seconds += time.perf_counter() - began
        self.announce(None)
        return seconds

    def _sampler(self, executable: Executable, deadline: float) -> Callable[[], float]:
        """Return a function that times one call, with GPU events if the code uses a device."""
        if not executable.artifact.plan:
            return partial(self._run, executable, deadline)
        timer = DeviceTimer(executable, self.copies, self.workload.sizes)

        def sample() -> float:
            seconds = None
            while seconds is None:
                self.announce(deadline)
                seconds = timer.attempt()
                self.announce(None)
            return seconds

        return sample

    def _outputs(self) -> dict[str, Any]:
        return {name: on_host(self.copies.sets[0][name]) for name in self.workload.outputs}

    def run_baseline(self, deadline: float) -> Reference:
        samples = [self._run(self.baseline, deadline)]
        outputs = {name: array.copy() for name, array in self._outputs().items()}
        sample = self._sampler(self.baseline, deadline)
        while len(samples) < 5 and sum(samples) < 0.5:
            samples.append(sample())
        return Reference(outputs, statistics.median(samples[1:] or samples))

    def expect(self, reference: Reference) -> None:
        self.baseline_seconds = reference.seconds
        self.expectations = [
            Expectation(name, expected, self.workload.depth, expected != self.start[name])
            for name, expected in reference.outputs.items()
        ]

    def _mismatch(self) -> str:
        found = self.copies.sets[0]
        doubted = [e for e in self.expectations if e.mismatch(found[e.name])]
        # A probe reruns the baseline to widen the tolerances, so run one only after a mismatch.
        while self.probes and doubted and all(e.tolerance is not None for e in doubted):
            found = {e.name: on_host(found[e.name]).copy() for e in doubted}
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
        saved = self.copies
        # Do not perturb scalars, which often decide control flow.
        start = {name: nudged(a) if a.ndim else a for name, a in self.start.items()}
        self.copies = Copies(start, self.workload.resident, self.place)
        try:
            self._run(self.baseline, 5 * self.baseline_seconds + 5)
            outputs = self._outputs()
        finally:
            self.copies = saved
        for expectation in self.expectations:
            expectation.allow_for_nudge(outputs[expectation.name])

    def _checked_run(self, executable: Executable, deadline: float) -> Measurement:
        try:
            seconds = self._run(executable, deadline)
        except KernelFault as fault:
            return Measurement(
                Status.WRONG, reason=f"it raises where the baseline does not: {fault}"
            )
        nest_seconds = self.nest_seconds  # the comparison may run the baseline
        if problem := self._mismatch():
            return Measurement(Status.WRONG, reason=problem)
        return Measurement(Status.OK, (seconds,), nest_seconds=nest_seconds)

    def check(self, binary: Binary, deadline: float) -> Measurement:
        return self._checked_run(Executable(binary), deadline)

    def measure(self, binary: Binary, best: float, deadline: float) -> Measurement:
        """Check, then time. The checked run also warms up."""
        executable = Executable(binary)
        first = self._checked_run(executable, deadline)
        if first.seconds is None:
            return first
        # The first run counts as a sample only if it is long and on the CPU: on a GPU it
        # also loads code.
        is_long = first.seconds > min(max(2 * _HOPELESS * best, 0.05), _LONG_SECONDS)
        cold_but_clear = is_long and not binary.artifact.plan
        sample = self._sampler(executable, deadline)
        samples = [first.seconds if cold_but_clear else sample()]
        nest_seconds = [first.nest_seconds if cold_but_clear else self.nest_seconds]
        if samples[0] > _HOPELESS * best + 1e-4:
            reason = f"cut short at {samples[0] / best:.1f} times the best time so far"
            return Measurement(Status.PRUNED, tuple(samples), reason, nest_seconds[0])
        began = time.perf_counter()
        while len(samples) < _MOST_SAMPLES:
            spent = time.perf_counter() - began + samples[0]
            if spent > _ENOUGH_SECONDS and (
                len(samples) >= _FEWEST_SAMPLES or spent > _LONG_SECONDS
            ):
                break
            samples.append(sample())
            nest_seconds.append(self.nest_seconds)
        typical = {
            name: statistics.median(run[name] for run in nest_seconds) for name in nest_seconds[0]
        }
        return Measurement(Status.OK, tuple(samples), nest_seconds=typical)

    def retime(
        self, binaries: Sequence[Binary], budget: float, deadline: float
    ) -> list[Measurement]:
        """Time the binaries round-robin, so that a temporary slowdown affects all equally."""
        executables = [Executable(binary) for binary in binaries]
        began = time.perf_counter()
        checks = [self._checked_run(executable, deadline) for executable in executables]
        samples = {
            n: [s for s in check.samples if s > _LONG_SECONDS and not binaries[n].artifact.plan]
            for n, check in enumerate(checks)
            if check.samples
        }
        samplers = [self._sampler(executable, deadline) for executable in executables]
        for turn in range(_MOST_ROUNDS):
            enough = all(
                len(s) >= _FEWEST_SAMPLES or sum(s) > _LONG_SECONDS for s in samples.values()
            )
            if enough and time.perf_counter() - began > budget:
                break
            for n in sorted(samples, key=lambda n: (n + turn) % len(binaries)):
                samples[n].append(samplers[n]())
        return [
            Measurement(Status.OK, tuple(samples[n])) if n in samples else c
            for n, c in enumerate(checks)
        ]
