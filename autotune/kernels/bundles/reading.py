"""Find a call's code in a bundle. Nothing here compiles, or writes to a disk."""

from __future__ import annotations

import hashlib
import json
import os
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from autotune.ir.errors import BundleError, IllegalScheduleError, UsageError
from autotune.ir.templates import with_knobs
from autotune.kernels.bundles.contents import (
    FORMAT_VERSION,
    MANIFEST,
    Contents,
    Entry,
    Variant,
    identity,
    program_digest,
    release_digest,
    types_of,
)
from autotune.kernels.running import Choice
from autotune.kernels.source import Call, Source
from autotune.targets.cache import CachedFile, prebuilt, unsealed
from autotune.targets.executable import Binary, Executable
from autotune.targets.gpu.programs import KernelCode
from autotune.targets.machine import Target
from autotune.targets.processor import instruction_sets_here
from autotune.targets.templates.parameters import require_fitting

if TYPE_CHECKING:
    from autotune.frontends.c.parsing import Unit

BundleLocation: TypeAlias = str | os.PathLike[str] | None
_REMEDY = "make it again with `autotune bundle`"


def opened(location: BundleLocation) -> Bundle | None:
    """The bundle there, else the one that AUTOTUNE_BUNDLE names, if any."""
    if not isinstance(location, str | os.PathLike | None):
        raise UsageError(f"`bundle` must be a folder's path, not {type(location).__name__}")
    chosen = location or os.environ.get("AUTOTUNE_BUNDLE")
    return bundle_in(os.path.abspath(os.path.expanduser(chosen))) if chosen else None


@cache
def bundle_in(folder: str) -> Bundle:
    return Bundle(Path(folder))


def file_name(content: bytes, suffix: str) -> str:
    """A file is named by its content, so one checksum in the manifest vouches for them all."""
    return hashlib.sha256(content).hexdigest()[:40] + suffix


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            made_by, name = (manifest["version"], manifest["release"]), str(manifest["contents"])
        except OSError as error:
            raise BundleError(f"there is no bundle at {folder}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError):
            raise self._damaged(MANIFEST) from None
        if made_by != (FORMAT_VERSION, release_digest()):
            raise BundleError(f"the bundle {folder} is of another release of autotune: {_REMEDY}")
        self._contents: Contents = pickle.loads(self._file(name).content)
        variants = [variant for entry in self._contents.entries for variant in entry.variants]
        self.is_for_cpus = not any(variant.artifact.target.gpu for variant in variants)
        # Damage shows at the first call, and not in the midst of a service's life.
        names = {name for v in variants for name in (v.host, *dict(v.kernels))}
        self._files = {
            name: self._file(name) for name in {*names, *self._contents.support.values()}
        }
        self._loaded: dict[int, Executable] = {}

    def _damaged(self, name: str) -> BundleError:
        return BundleError(f"the bundle {self.folder} is damaged, in its file {name}: {_REMEDY}")

    def _stale(self, what: str) -> BundleError:
        return BundleError(
            f"the bundle {self.folder} is stale, since {what} has changed: {_REMEDY}"
        )

    def _file(self, name: str) -> CachedFile:
        try:
            content = unsealed(self.folder / name)
        except OSError as error:
            raise BundleError(f"cannot read {self.folder / name}: {error.strerror}") from None
        if content is None or file_name(content, Path(name).suffix) != name:
            raise self._damaged(name)
        return CachedFile(name, content, self.folder)

    def choose(self, source: Source, call: Call, target: Target) -> Choice | None:
        """None if the bundle was not made for such a call. Raises if it was, of other source."""
        digest = program_digest(call.lifted.program)
        variants = [v for e in self._contents.entries if e.digest == digest for v in e.variants]
        if not variants:
            self._require_fresh(source, call)
        for variant in variants:
            if _suits(variant, call, target) and (executable := self._executable(variant, call)):
                if variant.checks_all:
                    _ = call.program  # raises for what the sizes show, before anything is changed
                reason = f"{variant.reason}, from the bundle {self.folder}"
                return Choice(executable, reason, variant.sizes is None, variant.schedule.strip)
        return None

    def _entries(self, source: Source, call: Call) -> list[Entry]:
        wanted = identity(source), types_of(call)
        return [entry for entry in self._contents.entries if (entry.kernel, entry.types) == wanted]

    def has_types(self, source: Source, call: Call) -> bool:
        wanted = identity(source), types_of(call, by_dtype_and_rank=True)
        return any((entry.kernel, entry.plain_types) == wanted for entry in self._contents.entries)

    def _require_fresh(self, source: Source, call: Call) -> None:
        """Other shapes can give another program too, so the bundle's own shapes are lifted again."""

        def is_fresh(entry: Entry) -> bool:
            try:
                lifted = source.lifted(
                    call.arguments.types, entry.outline._replace(supplier=call.arguments)
                )
            except (UsageError, LookupError):
                return False
            return program_digest(lifted.program) == entry.digest

        if (entries := self._entries(source, call)) and not any(map(is_fresh, entries)):
            raise self._stale(f"`{source.name}`, or a value or function that it uses,")

    def _executable(self, variant: Variant, call: Call) -> Executable | None:
        """None if a template's rules refuse the variant's knobs at these sizes."""
        loaded = self._load(variant)
        if not (own := variant.artifact.hand_written):
            return loaded
        try:
            program = with_knobs(call.program, dict(own.knobs))
        except IllegalScheduleError:
            return None
        require_fitting(program, own.parameters)
        if not program.template or not (launch := program.template.launch):
            return loaded
        artifact = replace(variant.artifact, hand_written=replace(own, launch=launch))
        kernels = (loaded.binary.kernels[0]._replace(shared_bytes=launch.shared_bytes),)
        return Executable(replace(loaded.binary, artifact=artifact, kernels=kernels))

    def _load(self, variant: Variant) -> Executable:
        if id(variant) not in self._loaded:
            prebuilt.update({role: self._files[n] for role, n in self._contents.support.items()})
            kernels = tuple(
                KernelCode(self._files[name], shared) for name, shared in variant.kernels
            )
            binary = Binary(variant.artifact, self._files[variant.host], kernels)
            self._loaded[id(variant)] = Executable(binary)
        return self._loaded[id(variant)]

    def c_unit(self, request: str, folders: Sequence[Path]) -> Unit | None:
        """A C file as it was parsed, which saves the preprocessor. A header need not be shipped.

        `folders` are the file's own and those of its headers.
        """
        from autotune.frontends.c.parsing import file_digest

        changed = None
        for own, former_folders, data in self._contents.c_units:
            if own == request:
                unit: Unit = pickle.loads(data)
                now = (
                    (_moved(path, former_folders, folders), digest)
                    for path, digest in unit.files.items()
                )
                if not (changed := next((f for f, d in now if f and file_digest(f) != d), None)):
                    return unit
        if changed:
            raise self._stale(str(changed))
        return None


def _moved(file: Path, before: Sequence[Path], now: Sequence[Path]) -> Path | None:
    """The file that the same `#include` would find in today's folders."""
    origin = max(
        (f for f in before if file.is_relative_to(f)), key=lambda f: len(f.parts), default=before[0]
    )
    found = (folder / os.path.relpath(file, origin) for folder in now[: before.index(origin) + 1])
    return next(filter(Path.exists, found), None)


def _suits(variant: Variant, call: Call, target: Target) -> bool:
    def machine(each: Target) -> object:
        return each.name, each.emulated, each.gpu and each.gpu.arch

    own = variant.artifact.target
    return (
        machine(own) == machine(target)
        and own.cpu.instruction_set in instruction_sets_here()
        and variant.sizes in (None, call.sizes)
        and call.meets(variant.artifact.assumptions)
    )
