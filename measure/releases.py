"""Which code a process runs. A driver and its workers pass each other objects, so they must agree."""

from __future__ import annotations

import hashlib
import os
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

_LAYERS = ("ir", "frontends", "transformations", "targets", "search_spaces", "measure", "results")
_SOURCES = (".py", ".h", ".c", ".cpp", ".cu")


@cache
def this_release() -> str:
    """The version, and a digest that tells two checkouts of one version apart."""
    digest = hashlib.sha256()
    for package in ("autotune", *(f"autotune.{layer}" for layer in _LAYERS)):
        spec = find_spec(package)
        assert spec and spec.origin
        for folder, inner, names in os.walk(Path(spec.origin).parent):
            # Once installed, the layers lie inside the top package.
            inner[:] = sorted(set(inner) - set(_LAYERS) if package == "autotune" else inner)
            for name in sorted(name for name in names if name.endswith(_SOURCES)):
                digest.update(Path(folder, name).read_bytes())
    return f"{version('autotune-sdfg')} (code {digest.hexdigest()[:8]})"
