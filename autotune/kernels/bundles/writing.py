"""Compile kernels for several processors, and write them into a bundle."""

from __future__ import annotations

import json
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from autotune.ir.dtypes import numpy_dtype
from autotune.ir.errors import IllegalScheduleError, StorageError, UsageError
from autotune.ir.limits import CpuLimits
from autotune.kernels.api import Function, aim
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
from autotune.kernels.bundles.reading import bundle_in, file_name
from autotune.kernels.c_source import CSource
from autotune.kernels.families import generic_artifact, row_lengths
from autotune.kernels.selection import provenance
from autotune.kernels.source import Call, Outline, Source
from autotune.kernels.variants import artifact_for, default_schedule, stored_record
from autotune.results.location import Location, locate_database, may_exist
from autotune.results.records import Record
from autotune.targets.artifact import Artifact
from autotune.targets.cache import CachedFile
from autotune.targets.cpu import runtime
from autotune.targets.executable import compile_artifact
from autotune.targets.gpu.device import support_code
from autotune.targets.machine import Target, find_target, host
from autotune.targets.processor import instruction_sets
from autotune.targets.tensors import dtype_name, is_tensor
from autotune.transformations import Schedule

_USUAL_ARCHITECTURES = {"cuda": ("sm_80", "sm_90"), "hip": ("gfx90a",)}


def bundle(
    folder: str | os.PathLike[str],
    kernels: Iterable[tuple[Function, Sequence[Any]]],
    target: str | None = None,
    db: Location = None,
    *,
    arch: str | Sequence[str] = (),
    emulate: bool = False,
    objective: str | None = None,
) -> Path:
    """Write a folder with which a process runs these kernels, with no compiler and no database.

    Each kernel comes with arguments, which fix its dtypes and ranks and choose its schedule. `arch`
    names the GPU architectures, besides that of the card at hand. An earlier bundle is replaced.
    """
    place = Path(folder).expanduser().absolute()
    if place.exists() and not (place.is_dir() and all(map(_is_ours, place.iterdir()))):
        raise UsageError(f"{place} holds something other than a bundle: choose a new folder")
    pairs = list(kernels)
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise UsageError("`kernels` must list pairs of a kernel and a tuple of its arguments")
    if db and not may_exist(db):
        raise UsageError(f"there is no database at {locate_database(db)}")
    writer = _Writer()
    for function, args in pairs:
        made, call, machine = aim(
            function, args, target, emulate=emulate, objective=objective, layouts=False
        )
        record = stored_record(call, machine, db or made.db)
        machines = _machines(machine, [arch] if isinstance(arch, str) else arch)
        writer.add(made.definition, call, machines, record, machine)
        for other in () if call.program.template else _other_shapes(made.definition, args):
            writer.add_plain(
                made.definition,
                other.with_objective(call.key(machine).objective, machine),
                machines,
            )
    writer.write(place)
    bundle_in.cache_clear()
    return place


def _is_ours(file: Path) -> bool:
    return file.name == MANIFEST or (
        len(file.stem) == 40 and set(file.stem) <= set("0123456789abcdef")
    )


def _processors() -> list[CpuLimits]:
    """The most capable first."""
    return [
        replace(
            host().cpu,
            instruction_set=name,
            vector_bytes=level.vector_bytes,
            vector_registers=level.vector_registers,
            other_compilers=(),
        )
        for name, level in instruction_sets().items()
    ]


def _machines(machine: Target, architectures: Sequence[str]) -> list[Target]:
    if not machine.gpu:
        if architectures:
            raise UsageError("`arch` is for the targets cuda and hip")
        return [replace(machine, cpu=cpu) for cpu in _processors()]
    usual = () if machine.emulated else _USUAL_ARCHITECTURES[machine.name]
    others = [find_target(machine.name, name, machine.emulated) for name in architectures or usual]
    found = {m.gpu.arch: m for m in [*others, *[machine] * bool(machine.device)] if m.gpu}
    return [replace(each, cpu=_processors()[-1]) for each in found.values()]


def _other_shapes(source: Source, args: Sequence[Any]) -> Iterator[Call]:
    """Calls that may lift to another program: with axes that are empty, or broadcast from length 1."""
    shapes = {n: tuple(a.shape) for n, a in enumerate(args) if getattr(a, "ndim", 0)}
    axes = [(n, axis) for n, shape in shapes.items() for axis in range(len(shape))]
    extents = {shapes[n][axis] for n, axis in axes}

    def changed(sizes: dict[int, int], alone: tuple[int, int] | None = None) -> Iterator[Any]:
        for n, value in enumerate(args):
            if n in shapes:
                shape = [1 if (n, a) == alone else sizes.get(e, e) for a, e in enumerate(shapes[n])]
                yield np.empty(
                    shape, numpy_dtype(dtype_name(value.dtype)) if is_tensor(value) else value.dtype
                )
            else:
                is_size = isinstance(value, int | np.integer) and not isinstance(value, bool)
                yield type(value)(sizes.get(int(value), value)) if is_size else value

    groups = [extents, *({extent} for extent in extents)]
    trials = [changed(dict.fromkeys(group, small)) for group in groups for small in (0, 1, 2)]
    trials += [changed({1: 5})] + [changed({}, axis) for axis in axes]
    for trial in trials:
        with suppress(UsageError):
            yield source.bind(tuple(trial), layouts=False)


class _Writer:
    def __init__(self) -> None:
        self.contents = Contents([], [], {})
        self.files: dict[str, CachedFile] = {}
        self.listing: list[dict[str, Any]] = []
        self._plain: set[tuple[str, Target]] = set()
        self._support({runtime.ROLE: runtime.compile_runtime(_processors()[-1])})

    def _keep(self, content: bytes, suffix: str) -> str:
        name = file_name(content, suffix)
        self.files[name] = CachedFile(name, content)
        return name

    def _kept(self, file: CachedFile) -> str:
        return self._keep(file.content, Path(file.name).suffix)

    def _support(self, files: dict[str, CachedFile]) -> None:
        self.contents.support.update({role: self._kept(file) for role, file in files.items()})

    def _variant(
        self, artifact: Artifact, schedule: Schedule, reason: str, sizes: dict[str, int] | None
    ) -> Variant:
        binary, target = compile_artifact(artifact), artifact.target
        kernels = tuple((self._kept(code.module), code.shared_bytes) for code in binary.kernels)
        reason += f", built for {target.gpu.arch if target.gpu else target.cpu.instruction_set}"
        # The sources would be most of what a process has to read.
        lean = replace(artifact, host_source="", device_source="")
        return Variant(lean, self._kept(binary.host), kernels, sizes, reason, str(schedule))

    def _enter(self, source: Source, call: Call, variants: list[Variant]) -> None:
        digest, outline = program_digest(call.lifted.program), Outline.of(call.arguments)
        entries = self.contents.entries
        entries.append(
            Entry(
                identity(source),
                types_of(call),
                types_of(call, by_dtype_and_rank=True),
                outline,
                digest,
                variants,
            )
        )
        # Code for certain sizes comes before generic code, and that before the plain loops.
        entries.sort(key=lambda e: min((v.checks_all, v.sizes is None) for v in e.variants))

    def add(
        self, source: Source, call: Call, machines: list[Target], record: Record | None, own: Target
    ) -> None:
        """The `record` serves those of the `machines` that are like the one it was tuned on."""
        sized, generic = list[Variant](), list[Variant]()
        for machine in machines:
            is_alike = machine.gpu == own.gpu and (
                own.gpu or machine.cpu.vector_bytes == own.cpu.vector_bytes
            )
            tuned = record.schedule.in_terms_of(call.program) if record and is_alike else None
            reason = provenance(record, own) if record and tuned else "the default"
            schedule = tuned or default_schedule(call.program, machine)
            artifact = artifact_for(call.program, schedule, machine)
            sized.append(self._variant(artifact, schedule, reason, call.sizes))
            generic += self._for_any_size(call, machine, tuned, reason)
            if machine.gpu:
                self._support(support_code(machine, machine.cpu))
            self.listing.append(
                {
                    "kernel": source.name,
                    "sizes": call.sizes,
                    "code": sized[-1].reason,
                    "schedule": json.loads(schedule.to_json()),
                }
            )
        for variants in filter(None, (sized, generic)):
            self._enter(source, call, variants)
        if not call.program.template:
            self.add_plain(source, call, machines)
        if isinstance(source, CSource):
            self.contents.c_units.append(
                (source.request, source.folders, pickle.dumps(source.unit))
            )

    def _for_any_size(
        self, call: Call, machine: Target, tuned: Schedule | None, reason: str
    ) -> Iterator[Variant]:
        choices = (tuned, reason), (None, "the default")
        if call.program.template:
            # Its code takes any size, but its rules may refuse the tuned knobs at some.
            for wanted, why in choices[not tuned :]:
                schedule = wanted or default_schedule(call.program, machine)
                yield self._variant(
                    artifact_for(call.program, schedule, machine), schedule, why, None
                )
            return
        for fixed in [*filter(None, [row_lengths(call, machine)]), {}]:
            for wanted, why in choices:
                if found := generic_artifact(call.program, wanted, machine, fixed):
                    yield self._variant(found[1], found[0], why, None)
                    break

    def add_plain(self, source: Source, call: Call, machines: list[Target]) -> None:
        """The loops as written with all their checks, for the sizes that the other code assumes away."""
        program, variants = call.with_results_placed(call.lifted.program), []
        for machine in machines if machines[0].gpu else machines[-1:]:
            if (key := (program_digest(program), machine)) not in self._plain:
                self._plain.add(key)
                with suppress(IllegalScheduleError):
                    artifact = artifact_for(program, Schedule(), machine)
                    variant = self._variant(
                        artifact, Schedule(), "the code for unusual sizes", None
                    )
                    variants.append(variant._replace(checks_all=True))
        if variants:
            self._enter(source, call, variants)

    def write(self, place: Path) -> None:
        """The manifest is replaced last and at once, so a reader finds the old bundle or the new."""
        contents = self._keep(pickle.dumps(self.contents), ".contents")
        manifest = {"version": FORMAT_VERSION, "release": release_digest(), "contents": contents}
        texts = {name: file.sealed for name, file in self.files.items()}
        texts[MANIFEST] = json.dumps(manifest | {"kernels": self.listing}, indent=1).encode()
        try:
            place.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=place) as staging:
                for name, text in texts.items():
                    Path(staging, name).write_bytes(text)
                for name in texts:
                    os.replace(Path(staging, name), place / name)
            for file in place.iterdir():
                if file.name not in texts and _is_ours(file):
                    file.unlink()
        except OSError as error:
            raise StorageError(f"cannot write the bundle {place}: {error.strerror}") from None
