"""Messages between a worker and its child. Arrays travel without being copied into a pickle."""

from __future__ import annotations

import math
import pickle
import socket
import struct
import time
from typing import Any

import numpy as np

_COUNT = struct.Struct("Q")


class Channel:
    """Raises `TimeoutError` at the monotonic time `ends`, even in the middle of a large message."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def send(self, message: object, ends: float = math.inf) -> None:
        buffers: list[pickle.PickleBuffer] = []
        text = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        lengths = [1 + len(arrays), len(text), *map(len, arrays)]
        head = memoryview(b"".join([*map(_COUNT.pack, lengths), text]))
        for part in (head, *arrays):
            self._limit(ends)
            self._socket.sendall(part)

    def receive(self, ends: float = math.inf) -> Any:
        (count,) = _COUNT.unpack(self._read(_COUNT.size, ends))
        lengths = _COUNT.iter_unpack(self._read(count * _COUNT.size, ends))
        text, *arrays = [self._read(length, ends) for (length,) in lengths]
        return pickle.loads(text, buffers=arrays)

    def close(self) -> None:
        self._socket.close()

    def _read(self, length: int, ends: float) -> memoryview:
        # NumPy's memory is aligned, and is not filled first.
        whole = rest = np.empty(length, np.uint8).data
        while len(rest):
            self._limit(ends)
            if not (received := self._socket.recv_into(rest)):
                raise EOFError
            rest = rest[received:]
        return whole

    def _limit(self, ends: float) -> None:
        if (left := ends - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left if left < math.inf else None)
