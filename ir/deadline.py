"""Stop isl by the clock: its count of operations does not see its integers grow.

isl holds the interpreter's lock, so no Python thread or signal handler can interrupt it. A POSIX
timer calls `isl_ctx_abort` from a thread of the C library instead.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import islpy as isl

from autotune.ir.errors import IllegalScheduleError

_SIGEV_THREAD = 2
_TIMERS = ctypes.CDLL("librt.so.1", use_errno=True)


class _Event(ctypes.Structure):
    """C's `struct sigevent`."""

    _fields_ = (
        ("argument", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("unused", ctypes.c_char * 40),
    )


def _abort_event() -> _Event:
    context = isl.DEFAULT_CONTEXT
    # islpy does not give out the `isl_ctx *`. It is the one field of the object that wraps it.
    end = id(context) + type(context).__basicsize__
    pointer = ctypes.c_void_p.from_address(end - ctypes.sizeof(ctypes.c_void_p))
    abort = ctypes.cast(ctypes.CDLL(isl._isl.__file__).isl_ctx_abort, ctypes.c_void_p)
    return _Event(pointer, 0, _SIGEV_THREAD, abort)


_ABORT = _abort_event()


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Refuse what takes this thread longer. CPU time counts, so a busy machine changes nothing."""
    timer, began = ctypes.c_void_p(), time.thread_time()
    if _TIMERS.timer_create(
        time.CLOCK_THREAD_CPUTIME_ID, ctypes.byref(_ABORT), ctypes.byref(timer)
    ):
        raise OSError(ctypes.get_errno(), f"no timer for isl: {os.strerror(ctypes.get_errno())}")
    once = (ctypes.c_long * 4)(0, 0, *divmod(int(seconds * 1e9), 10**9))
    try:
        _TIMERS.timer_settime(timer, 0, once, None)
        yield
    except isl.Error:
        if not isl.DEFAULT_CONTEXT.aborted():
            raise
        raise IllegalScheduleError(
            f"the loops are too intricate to analyse within the limit of {seconds:.0f} s"
        ) from None
    finally:
        _TIMERS.timer_delete(timer)
        if time.thread_time() - began >= seconds:
            # The timer's thread may still be on its way.
            time.sleep(0.1)
            isl.DEFAULT_CONTEXT.resume()
