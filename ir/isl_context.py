"""The one isl context, the lock that guards it, and the limits on how long it may work.

The limits belong to the context, so one thread's limits would stop another thread's work. Every
entry point to isl therefore runs under `exclusive` or `limited`, and the callers of these entry
points need no lock.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeAlias

from autotune.ir.errors import IllegalScheduleError

IslSet: TypeAlias = Any
IslMap: TypeAlias = Any

_PROOF_OPERATIONS = 50_000_000
_PROOF_SECONDS, _SECONDS_PER_STATEMENT = 20, 0.25
_SIGEV_THREAD = 2
_TIMERS = ctypes.CDLL("librt.so.1", use_errno=True)
_LOCK = threading.RLock()
# A child could never release the lock of a thread that it does not have.
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)


@cache
def islpy() -> Any:
    """Imported on first use, since a process that runs a bundle may never need it."""
    return import_module("islpy")


@cache
def _context() -> Any:
    """Our own, so that these options do not affect a user's islpy code."""
    context = islpy().Context()
    context.set_schedule_maximize_band_depth(1)
    context.set_schedule_whole_component(1)
    context.set_schedule_treat_coalescing(1)
    context.set_schedule_max_coefficient(8)
    context.set_schedule_max_constant_term(16)
    return context


@lru_cache(maxsize=16384)
def parse_set(text: str) -> IslSet:
    return islpy().Set(text, context=_context())


@lru_cache(maxsize=16384)
def parse_map(text: str) -> IslMap:
    return islpy().Map(text, context=_context())


def parse_union_map(text: str = "{ }") -> IslMap:
    return islpy().UnionMap(text, context=_context())


@contextmanager
def exclusive() -> Iterator[None]:
    """Keep other threads out of isl. It also serves as a decorator."""
    with _LOCK:
        yield


@contextmanager
def limited(operations: int, seconds: float | None = None) -> Iterator[None]:
    """Like `exclusive`, and raise `IllegalScheduleError` if isl needs more operations or time."""
    with _LOCK, nullcontext() if seconds is None else _time_limit(seconds):
        outer = _context().get_max_operations()
        _context().set_max_operations(operations)
        _context().reset_operations()
        try:
            yield
        except Exception:
            if not _is_out_of_operations():
                raise
            raise IllegalScheduleError("the subscripts are too intricate to analyse") from None
        finally:
            _context().set_max_operations(outer)
            _context().reset_operations()


def _is_out_of_operations() -> bool:
    """The error does not tell: once isl has stopped, some of islpy's functions only give None."""
    try:
        islpy().Val.zero(_context())
    except islpy().Error as error:
        return "maximal number of operations" in str(error)
    return False


def proof_limits(statements: int) -> AbstractContextManager[None]:
    """The limits for one transformation or verifier run, given the program's statement count."""
    return limited(_PROOF_OPERATIONS, _PROOF_SECONDS + _SECONDS_PER_STATEMENT * statements)


class _TimerEvent(ctypes.Structure):
    """C's `struct sigevent`."""

    _fields_ = (
        ("argument", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("unused", ctypes.c_char * 40),
    )


@cache
def _abort_event() -> _TimerEvent:
    """A timer event that calls `isl_ctx_abort`.

    islpy does not give out the `isl_ctx *`, so it is read from the end of the object that wraps it.
    That is why pyproject.toml caps islpy's version.
    """
    end = id(_context()) + type(_context()).__basicsize__
    pointer = ctypes.c_void_p.from_address(end - ctypes.sizeof(ctypes.c_void_p))
    abort = ctypes.cast(ctypes.CDLL(islpy()._isl.__file__).isl_ctx_abort, ctypes.c_void_p)
    return _TimerEvent(pointer, 0, _SIGEV_THREAD, abort)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Limit isl's CPU time, since its operation count ignores the cost of ever larger integers.

    isl holds the GIL, so no Python thread or signal handler can interrupt it. A POSIX timer aborts
    it instead, from a thread that the C library starts.
    """
    timer, began = ctypes.c_void_p(), time.thread_time()
    event = ctypes.byref(_abort_event())
    if _TIMERS.timer_create(time.CLOCK_THREAD_CPUTIME_ID, event, ctypes.byref(timer)):
        raise OSError(ctypes.get_errno(), f"no timer for isl: {os.strerror(ctypes.get_errno())}")
    once = (ctypes.c_long * 4)(0, 0, *divmod(int(seconds * 1e9), 10**9))
    try:
        _TIMERS.timer_settime(timer, 0, once, None)
        yield
    except Exception:
        if not _context().aborted():
            raise
        raise IllegalScheduleError(
            f"the loops are too intricate to analyse within the limit of {seconds:.0f} s"
        ) from None
    finally:
        _TIMERS.timer_delete(timer)
        if time.thread_time() - began >= seconds:
            # The timer has fired, but its thread may not have called isl yet.
            time.sleep(0.1)
            _context().resume()
