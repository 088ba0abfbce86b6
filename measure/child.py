"""The child's side of a worker: it serves requests until its parent goes away."""

from __future__ import annotations

import os
import socket
import threading
from typing import Any

from autotune.ir.errors import AutotuneError, DeviceError
from autotune.measure.bench import Bench
from autotune.measure.channel import Channel
from autotune.targets import library_calls
from autotune.targets.cupy_device import why_unusable
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu.libraries import default_place
from autotune.targets.machine import Target, find_target
from autotune.targets.peaks import known_peaks
from autotune.targets.provenance import facts


def _place(target: Target, ordinal: int) -> Place | None:
    if not target.gpu:
        return None
    place = default_place(target, ordinal)
    place.library.select(ordinal)  # else CuPy would open device 0 as well
    return place


def serve(channel: int, lifeline: int, ordinal: int) -> None:
    """Serve the parent's requests, running GPU code on the device numbered `ordinal`."""

    def die_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    # A thread, because the main one may be stuck in a candidate for ever.
    threading.Thread(target=die_with_parent, daemon=True).start()
    library_calls.settings.is_rehearsal = True
    connection = Channel(socket.socket(fileno=channel))
    bench: Bench | None = None
    while True:
        try:
            request, arguments = connection.receive()
        except EOFError:
            return
        try:
            answer: Any = None
            if request == "find_target":
                answer = find_target(arguments[0], arguments[1], arguments[2], ordinal)
                answer.require_device()
            elif request == "why_unusable":
                answer = why_unusable(ordinal)
            elif request == "facts":
                answer = facts(arguments[0], arguments[1], ordinal)
            elif request == "call":
                answer = arguments[0](*arguments[1:])
            elif request == "peaks":
                answer = known_peaks()
            elif request == "load":
                place = _place(arguments[0].baseline.artifact.target, ordinal)
                bench = Bench(
                    arguments[0], place, lambda seconds: connection.send(("deadline", seconds))
                )
            else:
                answer = getattr(bench, request)(*arguments)
            connection.send(("answer", answer))
        except AutotuneError as error:
            connection.send(("error", error))
        except MemoryError as error:
            connection.send(("error", DeviceError(f"out of memory: {error}")))
