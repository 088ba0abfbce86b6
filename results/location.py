"""Locate the database without importing SQLAlchemy, which is slow to import."""

from __future__ import annotations

import os
import time
import warnings
from functools import cache
from pathlib import Path
from typing import TypeAlias

from autotune.ir.errors import UsageError

Location: TypeAlias = str | os.PathLike[str] | None
_SERVER_SECONDS = 5
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "afs", "sshfs", "lustre", "gpfs", "beegfs", "ceph", "gluster"),
    *("panfs", "weka", "daos", "dvs", "gcsfuse", "s3fs"),
)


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


@cache
def warn_if_on_network(file: Path, mounts: Path = Path("/proc/self/mounts")) -> None:
    """SQLite's locks often do not reach other machines there, and two writers then damage the file."""
    lines = mounts.read_text(errors="replace").splitlines() if mounts.exists() else ()
    kinds = {
        Path(place.replace("\\040", " ")): kind for _, place, kind, *_ in map(str.split, lines)
    }
    kind = next((kinds[folder] for folder in file.resolve().parents if folder in kinds), "")
    if kind.removeprefix("fuse.").startswith(_NETWORK_FILE_SYSTEMS):
        warnings.warn(
            f"the database {file} is on a network file system ({kind}), where SQLite is safe only "
            "while one machine at a time uses it. Put it on a local disk, or use PostgreSQL.",
            RuntimeWarning,
            stacklevel=2,
        )
