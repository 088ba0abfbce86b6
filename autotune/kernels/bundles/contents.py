"""What a bundle holds, and the digests that tie it to the code that it was made from."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from autotune import ir
from autotune.frontends.core.signature import ArrayType, Fixed, SameAs, TupleType
from autotune.ir.expr import Site
from autotune.ir.nodes import Program
from autotune.kernels.source import Call, Outline, Source
from autotune.targets.artifact import Artifact

FORMAT_VERSION = 1
MANIFEST = "bundle.json"
# The folders whose code makes, describes or runs what a bundle holds. A change to any other front
# end shows in the lifted program.
_LAYERS = ("ir", "frontends/c", "targets")


class Variant(NamedTuple):
    """One binary. It is for the given `sizes` alone, or without them for any that it does not assume away.

    `host` names a file of the bundle, and `kernels` a file and its shared memory for each GPU kernel.
    """

    artifact: Artifact
    host: str
    kernels: tuple[tuple[str, int], ...]
    sizes: Mapping[str, int] | None
    reason: str
    schedule: str
    # It makes every check as it runs, and so assumes nothing.
    checks_all: bool = False


class Entry(NamedTuple):
    """A lifted program, and its variants, the best first. Lifting at the `outline` gave the `digest`."""

    kernel: tuple[str, str]
    types: str
    plain_types: str
    outline: Outline
    digest: str
    variants: list[Variant]


class Contents(NamedTuple):
    """`c_units` has the parsed C files after their requests and folders, and `support` the runtimes' files by role."""

    entries: list[Entry]
    c_units: list[tuple[str, list[Path], bytes]]
    support: dict[str, str]


def identity(source: Source) -> tuple[str, str]:
    """A kernel's name and file, without what changes when a program is installed elsewhere."""
    return os.path.basename(source.file), source.name


def types_of(call: Call, by_dtype_and_rank: bool = False) -> str:
    def text(kind: Any) -> object:
        if by_dtype_and_rank and isinstance(kind, SameAs):
            return text(call.arguments.types.get(kind.parameter))
        if by_dtype_and_rank and isinstance(kind, ArrayType):
            return kind.dtype, kind.rank
        if isinstance(kind, TupleType):
            return list(map(text, kind.items))
        return getattr(kind.value, "__name__", kind.value) if isinstance(kind, Fixed) else kind

    return repr([text(kind) for kind in call.arguments.types.values()])


@lru_cache(maxsize=256)
def program_digest(program: Program) -> str:
    """Of everything but the places in the source, so that a file may move or gain a comment."""

    def plain(value: Any) -> object:
        if isinstance(value, tuple):
            return list(map(plain, value))
        if not is_dataclass(value):
            return value
        kept = () if isinstance(value, Site) else fields(value)
        return type(value).__name__, *(plain(getattr(value, field.name)) for field in kept)

    return hashlib.sha256(repr(plain(program)).encode()).hexdigest()


@cache
def release_digest() -> str:
    root, digest = Path(ir.__file__).parent.parent, hashlib.sha256(Path(__file__).read_bytes())
    for layer in _LAYERS:
        for folder, inner, names in os.walk(root / layer):
            inner[:] = sorted(name for name in inner if name != "__pycache__")
            for name in sorted(names):
                if name.endswith((".py", ".h", ".c")):
                    with open(f"{folder}/{name}", "rb", buffering=0) as file:
                        digest.update(file.read())
    return digest.hexdigest()
