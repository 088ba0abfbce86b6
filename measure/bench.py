"""Runs binaries on private copies of the arguments. It lives in the worker's child process."""

from __future__ import annotations

import re
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from autotune.ir.dtypes import numpy_dtype
from autotune.ir.errors import KernelFault
from autotune.measure.comparison import DIRECTED_ROUNDING, Expectation, nudged, poison, rounding
from autotune.measure.copies import Copies
from autotune.measure.crowding import HAS_SCHEDULER_TIMES, ThreadClocks
from autotune.measure.device_timer import DeviceTimer
from autotune.measure.energy import EnergyMeter
from autotune.measure.races import (
    FEWEST_SAMPLES,
    HOPELESS,
    LONG_SECONDS,
    MOST_SAMPLES,
    Rival,
    Sample,
    measurement_of,
    race,
    time_alone,
)
from autotune.measure.workload import Measurement, Reference, Status, Workload
from autotune.targets.cpu.runtime import account_threads
from autotune.targets.executable import Binary, Executable
from autotune.targets.frames import shape_of
from autotune.targets.gpu.arrays import Place, on_host
from autotune.targets.gpu.conditions import energy_counter

# A shorter run depends on what the one before it left in the caches, and on threads being awake.
_SHORT_SECONDS = 2e-3


class Bench:
    def __init__(
        self, workload: Workload, place: Place | None, announce: Callable[[float | None], None]
    ) -> None:
        """`announce` sends the parent a time limit before each run, and None after the run."""
        self.workload, self.place, self.announce = workload, place, announce
        self.baseline = Executable(workload.baseline)
        results = {
            c.name: np.empty(shape_of(c, workload.sizes), numpy_dtype(c.dtype))
            for c in self.baseline.artifact.results
        }
        self.start = dict(workload.arrays) | results
        for name in workload.poisoned | results.keys():
            self.start[name] = self.start[name].copy()
            poison(self.start[name])
        is_guarded = bool(self.baseline.artifact.hand_written)
        self.copies = Copies(self.start, workload.resident, place, is_guarded)
        self.expectations: list[Expectation] = []
        self.baseline_seconds = 0.0
        self.probes: list[Callable[[], None]] = [
            self._probe_inputs,
            *(partial(self._probe_rounding, mode) for mode in DIRECTED_ROUNDING),
        ]
        # A probe allows for how far the baseline is from the expected, which it must not decide.
        self.probes *= workload.expected is None
        self.is_crowded = False
        self._rivals: dict[tuple[str, bool], Rival] = {}

    def _run(self, executable: Executable, deadline: float) -> Sample:
        """Restore the caller's data, and time one run on it. Restoring is not timed."""
        account_threads(self.is_crowded)
        (arrays,) = self.copies.restored(executable.artifact.written)
        self.announce(deadline)
        clocks = ThreadClocks() if self.is_crowded else None
        with executable.timing_nests() as nest_seconds:
            seconds = executable.run(arrays, self.workload.sizes, self.place)
        if self.place:
            began = time.perf_counter()
            self.place.wait()
            seconds += time.perf_counter() - began
        seconds, threads = clocks.alone(seconds) if clocks else (seconds, None)
        self.announce(None)
        return Sample(seconds, nest_seconds, threads)

    def _sampler(self, executable: Executable, deadline: float) -> Callable[[], Sample]:
        """Return a function that times one call, with GPU events if the code uses a device."""

        def warm_sample() -> Sample:
            first = self._run(executable, deadline)
            return self._run(executable, deadline) if first.seconds < _SHORT_SECONDS else first

        if not executable.artifact.plan:
            return warm_sample
        timer = DeviceTimer(executable, self.copies, self.workload.sizes)

        def sample() -> Sample:
            seconds = None
            while seconds is None:
                self.announce(deadline)
                seconds = timer.attempt()
                self.announce(None)
            return Sample(seconds)

        return sample

    def _outputs(self) -> dict[str, Any]:
        return {name: on_host(self.copies.sets[0][name]) for name in self.workload.outputs}

    def run_baseline(self, deadline: float) -> Reference:
        # A slow baseline is timed only now, before it is known whether the cores are crowded.
        source = self.baseline.artifact.host_source
        is_serial = not self.place and not re.search(
            r"autotune_share_out|pthread_create|omp parallel", source
        )
        self.is_crowded = is_serial and HAS_SCHEDULER_TIMES
        samples = [self._run(self.baseline, deadline).seconds]
        outputs = {name: array.copy() for name, array in self._outputs().items()}
        if (expected := self.workload.expected) is not None:
            self.expect(Reference(outputs := dict(expected), 0.0))
        if problem := self._mismatch():
            raise KernelFault(problem)
        sample = self._sampler(self.baseline, deadline)
        while len(samples) < 5 and sum(samples) < 0.5:
            samples.append(sample().seconds)
        return Reference(outputs, statistics.median(samples[1:] or samples))

    def expect(self, reference: Reference) -> None:
        self.baseline_seconds = reference.seconds
        depth, coarse = self.workload.depth, self.workload.coarse_epsilon
        self.expectations = [
            Expectation(name, expected, depth, expected != self.start[name], coarse)
            for name, expected in reference.outputs.items()
        ]

    def _mismatch(self) -> str:
        if overrun := self.copies.overrun():
            return f"it writes outside `{overrun}`"
        found = self.copies.sets[0]
        doubted = [e for e in self.expectations if e.mismatch(found[e.name])]
        # A probe reruns the baseline to widen the tolerances, so run one only after a mismatch.
        while self.probes and doubted and all(e.tolerance is not None for e in doubted):
            found = {e.name: on_host(found[e.name]).copy() for e in doubted}
            with suppress(KernelFault):
                self.probes.pop(0)()
            doubted = [e for e in doubted if e.mismatch(found[e.name])]
        problem = doubted[0].mismatch(found[doubted[0].name]) if doubted else ""
        return (
            problem if self.workload.expected is None else problem.replace("baseline", "reference")
        )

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

    def _checked_run(self, executable: Executable, deadline: float) -> Sample | Measurement:
        """A sample if the results are right, and else the verdict."""
        try:
            sample = self._run(executable, deadline)
        except KernelFault as fault:
            return Measurement(
                Status.WRONG, reason=f"it raises where the baseline does not: {fault}"
            )
        if problem := self._mismatch():
            return Measurement(Status.WRONG, reason=problem)
        return sample

    def check(self, binary: Binary, deadline: float) -> Measurement:
        checked = self._checked_run(Executable(binary), deadline)
        return measurement_of([checked]) if isinstance(checked, Sample) else checked

    def measure(
        self, binary: Binary, best: float, deadline: float, rival: Binary | None, is_crowded: bool
    ) -> Measurement:
        """Check, then race the `rival`, whose time is about `best`. The checked run also warms up."""
        self.is_crowded, is_on_cpu = is_crowded, not binary.artifact.plan
        is_baseline = binary.artifact.digest == self.baseline.artifact.digest
        if is_baseline and is_on_cpu and not rival and self.baseline_seconds > LONG_SECONDS:
            return measurement_of([Sample(self.baseline_seconds)])
        executable = Executable(binary)
        checked = self._checked_run(executable, deadline)
        if not isinstance(checked, Sample):
            return checked
        # The first run counts as a sample only if it is long and on the CPU: on a GPU it
        # also loads code.
        is_long = checked.seconds > min(max(2 * HOPELESS * best, 0.05), LONG_SECONDS)
        sample = self._sampler(executable, deadline)
        first = checked if is_long and is_on_cpu else sample()
        if not rival:
            return time_alone(first, sample, best)
        return race(first, sample, self._loaded_rival(rival, best, deadline))

    @cached_property
    def _meter(self) -> EnergyMeter | str:
        if not self.place or self.place.library.emulated:
            return "only a real GPU has a counter for it"
        counter = energy_counter(self.place.ordinal)
        return (
            counter
            if isinstance(counter, str)
            else EnergyMeter(self.copies, self.workload.sizes, counter)
        )

    def why_no_energy(self) -> str:
        return self._meter if isinstance(self._meter, str) else ""

    def joules(self, binary: Binary) -> float | None:
        return None if isinstance(self._meter, str) else self._meter.joules(Executable(binary))

    def _loaded_rival(self, binary: Binary, seconds: float, deadline: float) -> Rival:
        key = binary.artifact.digest, self.is_crowded
        if key not in self._rivals:
            sample = self._sampler(Executable(binary), deadline)
            if binary.artifact.plan or seconds < LONG_SECONDS:
                sample()  # loads its code
            self._rivals = {key: Rival(sample)}
        return self._rivals[key]

    def retime(
        self, binaries: Sequence[Binary], budget: float, deadline: float, is_crowded: bool
    ) -> list[Measurement]:
        """Time the binaries round-robin, so that a temporary slowdown affects all equally."""
        self.is_crowded = is_crowded
        executables = [Executable(binary) for binary in binaries]
        began = time.perf_counter()
        checks = [self._checked_run(executable, deadline) for executable in executables]
        samples, samplers = dict[int, list[Sample]](), {}
        for n, check in enumerate(checks):
            if isinstance(check, Sample):
                samples[n] = [check] * (
                    check.seconds > LONG_SECONDS and not binaries[n].artifact.plan
                )
                samplers[n] = self._sampler(executables[n], deadline)
        for turn in range(MOST_SAMPLES):
            enough = all(
                len(taken) >= FEWEST_SAMPLES or sum(s.seconds for s in taken) > LONG_SECONDS
                for taken in samples.values()
            )
            if enough and time.perf_counter() - began > budget:
                break
            for n in sorted(samples, key=lambda n: (n + turn) % len(binaries)):
                samples[n].append(samplers[n]())
        return [
            measurement_of(samples[n]) if isinstance(check, Sample) else check
            for n, check in enumerate(checks)
        ]
