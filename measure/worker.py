"""The worker: it owns a child process, and replaces it after a crash, a hang or a device error."""

from __future__ import annotations

import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from autotune.ir.errors import AutotuneError, DeviceError, OutOfTime, RaceError
from autotune.measure.channel import Channel
from autotune.measure.crowding import Crowd
from autotune.measure.workload import Measurement, Reference, Status, Workload
from autotune.targets.executable import Binary
from autotune.targets.machine import Target, gpus_here

# The time limit for the child's work between runs: starting, copying and comparing arrays.
_HOUSEKEEPING_SECONDS = 600


class ChildLost(AutotuneError):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.measurement = Measurement(status, reason=reason)

    def __str__(self) -> str:
        return self.measurement.reason


class Child:
    def __init__(self, threads: str | None, ordinal: int) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        environment = {
            name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"
        }
        # The child never calls BLAS on the CPU, and idle BLAS threads would spin beside a timing.
        environment |= {"OPENBLAS_NUM_THREADS": "1"} | (
            {"OMP_NUM_THREADS": threads} if threads else {}
        )
        start = (
            f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; "
            f"from autotune.measure.child import serve; "
            f"serve({theirs.fileno()}, {lifeline}, {ordinal:d})"
        )
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `kill`)
        self.process = subprocess.Popen(
            [sys.executable, "-c", start],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=environment,
            pass_fds=(theirs.fileno(), lifeline),
            start_new_session=True,  # only the parent should receive Ctrl-C
        )
        theirs.close()
        os.close(lifeline)
        self._channel = Channel(ours)

    def ask(self, ends: float, request: str, *arguments: Any) -> Any:
        """Each run has a limit of its own, and the whole must be over by the monotonic time `ends`."""
        patience: float = _HOUSEKEEPING_SECONDS
        limit = ends
        try:
            self._channel.send((request, arguments), ends)
            while True:
                limit = min(time.monotonic() + patience, ends)
                kind, content = self._channel.receive(limit)
                if kind == "answer":
                    return content
                if kind == "error":
                    raise content
                patience = content or _HOUSEKEEPING_SECONDS
        except TimeoutError:
            if limit == ends:
                raise OutOfTime("the kernel was still being run") from None
            reason = f"it ran past its deadline of {patience:.3g} s"
            raise ChildLost(Status.TIMED_OUT, reason) from None
        except (EOFError, OSError):
            raise ChildLost(Status.CRASHED, self._cause_of_death()) from None

    def _cause_of_death(self) -> str:
        code = self.process.wait()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        how = (
            f"was killed by {signal.Signals(-code).name}"
            if code < 0
            else f"ended with status {code}"
        )
        return f"the process {how}{': ' * bool(last_words)}{last_words}"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._channel.close()
        self._log.close()
        os.close(self._lifeline)


class Worker:
    """Does all timing on one device. `threads` is the user's OMP_NUM_THREADS, which Ray overrides.

    `ordinal` is the number of its GPU among those that this process sees.
    """

    def __init__(self, threads: str | None, ordinal: int = 0) -> None:
        self._threads, self._ordinal = threads, ordinal
        self._child: Child | None = None
        self._setup: list[tuple[str, Any]] = []
        self._aside: list[tuple[Child | None, list[tuple[str, Any]]]] = []
        self._crowd: Crowd | None = None
        self._ends = math.inf

    def allow(self, seconds: float) -> None:
        """Whatever is still running in so many seconds is stopped, with `OutOfTime`."""
        self._ends = time.monotonic() + seconds

    @property
    def _is_crowded(self) -> bool:
        return bool(self._crowd and self._crowd.is_present)

    def _ready_child(self) -> Child:
        # If it died while idle, that is no candidate's fault.
        if self._child and self._child.process.poll() is not None:
            self._end_child()
        if self._child is None:
            self._child = Child(self._threads, self._ordinal)
            for step in self._setup:
                self._child.ask(self._ends, *step)
        return self._child

    def _ask(self, request: str, *arguments: Any) -> Any:
        try:
            child = self._ready_child()
            with self._crowd.watching(child.process.pid) if self._crowd else nullcontext():
                return child.ask(self._ends, request, *arguments)
        except BaseException:
            # After a device error every later call in that process fails too.
            self._end_child()
            raise

    def find_target(self, name: str, arch: str | None, emulate: bool) -> Target:
        target: Target = self._ask("find_target", name, arch, emulate)
        return target

    def gpus(self, name: str) -> list[Target]:
        """Each GPU that the child sees."""
        return list(self._ask("call", gpus_here, name))

    def why_unusable(self) -> str:
        return str(self._ask("why_unusable"))

    def facts(self, target: Target, strict_fp: bool) -> dict[str, Any]:
        """The device, driver, compiler and flags."""
        return dict(self._ask("facts", target, strict_fp))

    def peaks(self) -> dict[str, float]:
        return dict(self._ask("peaks"))

    def load(self, workload: Workload, deadline: float) -> float:
        """Load the arguments into the child, run the baseline on them, and return its time."""
        target, self._setup = workload.baseline.artifact.target, []
        self._crowd = None if target.gpu else self._crowd or Crowd(target.cpu.cores)
        self._ask("load", workload)
        # From here on, a child that replaces this one must load the workload again.
        self._setup = [("load", workload)]
        reference: Reference = self._ask("run_baseline", deadline)
        self._ask("expect", reference)
        self._setup.append(("expect", reference))
        return reference.seconds

    def changes_nothing(self) -> bool:
        """Whether the expected results are what the arrays hold already."""
        (_, workload), (_, reference) = self._setup
        return all(
            name in workload.arrays and output.tobytes() == workload.arrays[name].tobytes()
            for name, output in reference.outputs.items()
        )

    def set_aside(self) -> None:
        """Park the child and its workload until `take_back`, so that another can be loaded."""
        self._aside.append((self._child, self._setup))
        self._child, self._setup = None, []

    def take_back(self) -> None:
        self._end_child()
        self._child, self._setup = self._aside.pop()

    def check(self, binary: Binary, deadline: float) -> Measurement:
        return self._after(binary, self._guarded(lambda: [self._ask("check", binary, deadline)])[0])

    def _after(self, binary: Binary, result: Measurement) -> Measurement:
        if result.status is Status.WRONG and binary.artifact.hand_written:
            self._end_child()  # it may have written anywhere
        return result

    def measure(
        self, binary: Binary, best: float, deadline: float, rival: Binary | None = None
    ) -> Measurement:
        """Check the code, and time it by turns with the `rival`, which takes about `best` seconds."""
        (result,) = self._timed(
            lambda: [self._ask("measure", binary, best, deadline, rival, self._is_crowded)]
        )
        return self._after(binary, result)

    def why_no_energy(self) -> str:
        return str(self._ask("why_no_energy"))

    def joules(self, binary: Binary) -> float | None:
        """The energy of one call of code that has been checked."""
        with suppress(ChildLost, DeviceError):
            found: float | None = self._ask("joules", binary)
            return found
        return None

    def retime(
        self, binaries: Sequence[Binary], budget: float, deadline: float
    ) -> list[Measurement]:
        together = self._timed(
            lambda: self._ask("retime", binaries, budget, deadline, self._is_crowded)
        )
        if len(together) == len(binaries):
            return together
        # One of the binaries crashed or hung the child. Time each alone to find out which.
        return [self.retime([binary], 0, deadline)[0] for binary in binaries]

    def _timed(self, request: Callable[[], list[Measurement]]) -> list[Measurement]:
        """Times that were taken as if the cores were ours are void if they turn out not to be."""
        was_crowded, results = self._is_crowded, self._guarded(request)
        is_about_time = results[0].status not in (Status.WRONG, Status.CRASHED)
        return (
            self._guarded(request)
            if self._is_crowded and not was_crowded and is_about_time
            else results
        )

    def _guarded(self, request: Callable[[], list[Measurement]]) -> list[Measurement]:
        try:
            return request()
        except ChildLost as lost:
            return [lost.measurement]
        except DeviceError as error:
            status = Status.WRONG if isinstance(error, RaceError) else Status.CRASHED
            return [Measurement(status, reason=str(error))]

    def close(self) -> None:
        while self._aside:
            self.take_back()
        self._end_child()

    def _end_child(self) -> None:
        if self._child:
            child, self._child = self._child, None
            child.kill()
