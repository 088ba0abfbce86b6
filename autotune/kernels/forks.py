"""Make a fork wait until no other thread is lifting, looking up or compiling.

That work takes locks, ours and those of Python's imports, which the child could never release.
"""

from __future__ import annotations

# Its own hook takes a lock that this work needs. Hooks run in reverse, so it must be in place first.
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_working: list[int] = []


@contextmanager
def without_forks() -> Iterator[None]:
    with _changed:
        _working.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _working.remove(threading.get_ident())
            _changed.notify_all()


def _before_fork() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_working) <= {threading.get_ident()})


os.register_at_fork(
    before=_before_fork, after_in_parent=_changed.release, after_in_child=_changed.release
)
