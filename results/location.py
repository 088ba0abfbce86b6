"""Locate the database without importing SQLAlchemy, which is slow to import."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TypeAlias

from autotune.ir.errors import UsageError

Location: TypeAlias = str | os.PathLike[str] | None
_SERVER_SECONDS = 5


def locate_database(db: Location) -> Path | str:
    """A file, or a SQLAlchemy URL."""
    import platformdirs  # a process that runs a bundle has no database

    if not isinstance(db, str | os.PathLike | None):
        raise UsageError(f"`db` must be a file path or a SQLAlchemy URL, not {type(db).__name__}")
    chosen = (
        db
        or os.environ.get("AUTOTUNE_DB")
        or platformdirs.user_data_path("autotune") / "results.db"
    )
    if isinstance(chosen, str) and "://" in chosen:
        return chosen
    return Path(chosen).expanduser().absolute()


def may_exist(db: Location) -> bool:
    place = locate_database(db)
    return isinstance(place, str) or place.exists()


def is_chosen(db: Location) -> bool:
    """Whether the user has named the database."""
    return bool(db or os.environ.get("AUTOTUNE_DB"))


def revision(db: Location) -> object:
    """A value that changes when a file is written, and for a URL every few seconds."""
    place = locate_database(db)
    if isinstance(place, str):
        return place, time.monotonic() // _SERVER_SECONDS
    states = (file.stat() for file in (place, Path(f"{place}-wal")) if file.exists())
    return place, [(state.st_ino, state.st_size, state.st_mtime_ns) for state in states]
