"""This machine's workers for drawing, proving and compiling candidates."""

from __future__ import annotations

import io
import math
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import FunctionType
from typing import Any

from autotune.measure.worker import Child, ChildLost

# Up to this many threads spend most of their time waiting for the compiler, not for Python's lock.
_MOST_THREADS = 3
_OWN_PACKAGES = {"autotune", "numpy", *sys.stdlib_module_names}


class _OwnCodeOnly(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType)
        if is_code and value.__module__.partition(".")[0] not in _OWN_PACKAGES:
            raise pickle.PicklingError(value)
        return NotImplemented


def _can_travel(call: object) -> bool:
    """Another process may be unable to import a user's rule or transformation."""
    try:
        _OwnCodeOnly(io.BytesIO()).dump(call)
    except pickle.PicklingError:
        return False
    return True


class Compilers:
    """Runs `width` calls at once. If they are many, they run in processes of their own."""

    def __init__(self, width: int, threads: str | None) -> None:
        self._width, self._threads = width, threads
        self._executor = ThreadPoolExecutor(width)
        self._idle: list[Child] = []
        self._busy: set[Child] = set()
        self._lock, self._is_closed = threading.Lock(), False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._width > _MOST_THREADS and _can_travel((function, arguments)):
            return self._executor.submit(self._in_child, function, *arguments)
        return self._executor.submit(function, *arguments)

    def _in_child(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if self._is_closed:
                return None
            self._busy.add(child := self._idle.pop() if self._idle else Child(self._threads, 0))
        is_lost = False
        try:
            return child.ask(math.inf, "call", function, *arguments)
        except ChildLost:
            is_lost = True
            raise
        finally:
            with self._lock:
                self._busy.remove(child)
                if is_lost or self._is_closed:
                    child.kill()
                else:
                    self._idle.append(child)

    def close(self) -> None:
        """Waiting for a build that was given up would break a search's deadline."""
        with self._lock:
            self._is_closed = True
            for child in self._busy:
                child.process.kill()
            while self._idle:
                self._idle.pop().kill()
        self._executor.shutdown(wait=False, cancel_futures=True)
