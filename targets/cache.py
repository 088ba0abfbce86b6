"""Compiled files on disk, named by a digest of everything that went into them."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from autotune.ir.errors import SetupError


def cache_folder() -> Path:
    return Path(
        os.environ.get("AUTOTUNE_CACHE") or platformdirs.user_cache_dir("autotune")
    ).absolute()


@dataclass(frozen=True)
class CachedFile:
    """A file with its content, so that it can travel to a machine that has not built it."""

    name: str
    content: bytes

    def path(self) -> Path:
        path = cache_folder() / self.name
        try:
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Renamed into place, so that no other process ever loads half a file.
                with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
                    partial.write(self.content)
                os.replace(partial.name, path)
        except OSError as error:
            raise SetupError(
                f"cannot write to the binary cache {path.parent}: {error.strerror}. "
                "Set AUTOTUNE_CACHE to a folder that can be written."
            ) from None
        return path


def cached(suffix: str, inputs: object, make: Callable[[], bytes]) -> CachedFile:
    name = hashlib.sha256(repr(inputs).encode()).hexdigest()[:40] + suffix
    known = cache_folder() / name
    # An empty file is what a crash of the machine leaves behind.
    if known.is_file() and (content := known.read_bytes()):
        return CachedFile(name, content)
    if known.is_file():
        known.unlink(missing_ok=True)
    made = CachedFile(name, make())
    made.path()
    return made
