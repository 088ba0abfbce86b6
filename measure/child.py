"""The child's side of a worker: it serves requests until its parent goes away."""

from __future__ import annotations

import os
import threading
from multiprocessing.connection import Connection
from typing import Any

from autotune.ir.errors import AutotuneError, DeviceError
from autotune.measure.bench import Bench
from autotune.targets.machine import find_target
from autotune.targets.peaks import known_peaks
from autotune.targets.provenance import facts


def serve(channel: int, lifeline: int) -> None:
    def die_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    # A thread, because the main one may be stuck in a candidate for ever.
    threading.Thread(target=die_with_parent, daemon=True).start()
    connection = Connection(channel)
    bench: Bench | None = None
    while True:
        try:
            request, arguments = connection.recv()
        except EOFError:
            return
        try:
            answer: Any = None
            if request == "find_target":
                answer = find_target(*arguments)
                answer.require_device()
            elif request == "facts":
                answer = facts(*arguments)
            elif request == "peaks":
                answer = known_peaks()
            elif request == "load":
                bench = Bench(arguments[0], lambda seconds: connection.send(("deadline", seconds)))
            else:
                answer = getattr(bench, request)(*arguments)
            connection.send(("answer", answer))
        except AutotuneError as error:
            connection.send(("error", error))
        except MemoryError as error:
            connection.send(("error", DeviceError(f"out of memory: {error}")))
