"""The host's side of transfers and launches: each becomes one numbered call to the driver."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.ir.expr import ONE, Expr, fold, op
from autotune.ir.footprints import transfers_around
from autotune.ir.nodes import Alloc, CopyIn, CopyOut, Free, Launch, Statement
from autotune.ir.simplify import simplify
from autotune.targets.codegen.device import DeviceWriter
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.helpers import C_TYPES
from autotune.targets.codegen.statements import StatementWriter
from autotune.targets.plan import Allocate, Copy, DeviceCall, LibraryCall, Release


class DeviceCallWriter:
    def __init__(self, host: StatementWriter, device: DeviceWriter) -> None:
        self.host = host
        self.device = device
        self.calls: list[DeviceCall] = []

    def write(self, statement: Statement, suffix: str = "") -> None:
        """With a `suffix`, the statement works on buffers apart from the arrays' usual ones."""
        program = self.host.program
        match statement:
            case Alloc(array):
                container = program.containers[array]
                self._call(Allocate(array + suffix, container.dtype), [], [container.elements])
            case Free(array):
                self._call(Release(array + suffix), [], [])
            case CopyIn(region) | CopyOut(region):
                container = program.containers[region.array]
                row = fold("mul", container.shape[1:] or [ONE])
                span = (
                    op("mul", region.start, row),
                    op("mul", op("sub", region.stop, region.start), row),
                )
                address = (
                    self.host.name(container.name)
                    if container.shape
                    else f"&{self.host.element(container.at())}"
                )
                call = Copy(
                    region.array + suffix,
                    region.array,
                    "in" if isinstance(statement, CopyIn) else "out",
                    temporary=region.array not in program.visible,
                )
                self._call(call, [address], span)
            case Launch(own_transfers=True) if not suffix:
                before, after = transfers_around(program, statement.body, statement.regions, ())
                for step in (*before, statement, *after):
                    self.write(step, "'own")
            case Launch(routine=None):
                kernel = self.device.kernel(statement, self.host.ranges)
                addresses = [self._address_of(scalar) for scalar in kernel.scalars]
                self._call(kernel.call, addresses, kernel.grid + kernel.indices)
            case Launch(routine=routine) if routine:
                views = routine.operands
                buffers = tuple(view.array + suffix for view in views)
                library = LibraryCall(
                    routine.function, buffers, len(views[0].shape), routine.scalar.dtype
                )
                numbers = [n for view in views for n in (view.offset, *view.shape, *view.strides)]
                self._call(library, [self._address_of(routine.scalar)], numbers)

    def _address_of(self, value: Expr) -> str:
        return f"&({C_TYPES[value.dtype]}){{{bare(self.host.value(value))}}}"

    def _call(self, call: DeviceCall, addresses: Sequence[str], numbers: Sequence[Expr]) -> None:
        values = [bare(self.host.value(simplify(n, self.host.ranges))) for n in numbers]
        pointers = f"(void *[]){{{', '.join(addresses) or '0'}}}"
        integers = f"(long long[]){{{', '.join(values) or '0'}}}"
        self.host.line(
            f"fault |= device({len(self.calls)}, {pointers}, {integers}) * DEVICE_STOPPED;"
        )
        self.calls.append(call)
