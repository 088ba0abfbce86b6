"""Compiled files on disk, named by a digest of everything that went into them."""

from __future__ import annotations

import ctypes
import hashlib
import math
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autotune.ir.errors import SetupError, StorageError
from autotune.ir.immutable import node

_DEFAULT_MEBIBYTES = 1024
# A process checks the cache's size each time that it has added this fraction of the limit.
_SHARE_BETWEEN_SWEEPS = 0.02
_SEAL_BYTES = 32
# Support code that a bundle has brought along, by its role.
prebuilt: dict[str, CachedFile] = {}
_added: dict[Path, float] = {}


@contextmanager
def storing(place: str, variable: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write to {place}: {error.strerror}. Set {variable} to a folder that can be written"
        ) from None


def cache_folder() -> Path:
    """Cached files are loaded as code, so the folder must be writable by the user alone."""
    import platformdirs  # a process that runs a bundle has no cache

    folder = Path(
        os.environ.get("AUTOTUNE_CACHE") or platformdirs.user_cache_dir("autotune")
    ).absolute()
    with storing(f"the binary cache {folder}", "AUTOTUNE_CACHE"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        state = folder.stat()
    # Group write access is fine if the group is the user's private one, as is common.
    shared = state.st_mode & stat.S_IWOTH or (
        state.st_mode & stat.S_IWGRP and state.st_gid != os.getuid()
    )
    if state.st_uid != os.getuid() or shared:
        raise SetupError(
            f"other users can write to the binary cache {folder}: set AUTOTUNE_CACHE to a folder "
            "of your own, or run chmod 700 on it"
        )
    return folder


@node
class CachedFile:
    """A file with its content, so that it can travel to a machine that has not built it.

    On disk a checksum follows the content, since loading a truncated library kills the process.
    `folder` is where it already is, if not in the cache.
    """

    name: str
    content: bytes
    folder: Path | None = None

    @property
    def sealed(self) -> bytes:
        return self.content + hashlib.sha256(self.content).digest()

    def path(self) -> Path:
        if self.folder:
            return self.folder / self.name
        import tempfile  # a process that runs a bundle writes nothing

        path = cache_folder() / self.name
        with storing(f"the binary cache {path.parent}", "AUTOTUNE_CACHE"):
            if unsealed(path) is None:
                _make_room(path.parent, len(self.content))
                # Renamed into place, so that no other process ever loads half a file.
                with tempfile.NamedTemporaryFile(
                    dir=path.parent, prefix=f"{path.stem}.", delete=False
                ) as partial:
                    partial.write(self.sealed)
                os.replace(partial.name, path)
        return path

    def load(self, kind: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL:
        path = self.path()
        try:
            return kind(str(path))
        except OSError as error:
            raise SetupError(
                f"cannot load {path}: {error}. Delete it, or set AUTOTUNE_CACHE."
            ) from None


def _make_room(folder: Path, size: int) -> None:
    """Evict the least recently used files, so that the cache stays within its size limit."""
    setting = os.environ.get("AUTOTUNE_CACHE_MB") or str(_DEFAULT_MEBIBYTES)
    if not setting.isdecimal():
        raise SetupError(f"AUTOTUNE_CACHE_MB must be a whole number, not `{setting}`")
    limit = int(setting) << 20
    _added[folder] = _added.get(folder, math.inf) + size
    if _added[folder] < _SHARE_BETWEEN_SWEEPS * limit:
        return
    _added[folder], files = 0, []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):  # another process is sweeping too
            if re.match(r"[0-9a-f]{40}\.", entry.name):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for _, length, name in sorted(files, reverse=True):
        size += length
        if size > (1 - _SHARE_BETWEEN_SWEEPS) * limit:
            Path(name).unlink(missing_ok=True)


def unsealed(path: Path) -> bytes | None:
    """The content of a file, or None if it is missing or damaged."""
    with suppress(FileNotFoundError):
        sealed = path.read_bytes()
        content = sealed[:-_SEAL_BYTES]
        return content if hashlib.sha256(content).digest() == sealed[-_SEAL_BYTES:] else None
    return None


def _name(suffix: str, inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:40] + suffix


def stored(suffix: str, inputs: object) -> CachedFile | None:
    known = cache_folder() / _name(suffix, inputs)
    if (content := unsealed(known)) is None:
        return None
    with suppress(OSError):  # a cache that is read-only still serves
        os.utime(known)
    return CachedFile(known.name, content)


def cached(suffix: str, inputs: object, make: Callable[[], bytes]) -> CachedFile:
    if not (file := stored(suffix, inputs)):
        file = CachedFile(_name(suffix, inputs), make())
        file.path()
    return file
