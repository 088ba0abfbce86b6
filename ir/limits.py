"""The hardware limits of CPUs and GPUs that matter to schedules."""

from __future__ import annotations

from autotune.ir.errors import UsageError, unknown
from autotune.ir.immutable import node

# The widest load or store of a GPU thread. Every device buffer is aligned to this.
WIDEST_BYTES = 16
# A warp fetches from memory in whole sectors. Shared memory has banks of one word each.
SECTOR_BYTES, BANKS, BANK_BYTES = 32, 32, 4
# A kernel that needs more shared memory must ask for it when it is launched.
STATIC_SHARED_BYTES = 48 << 10
COMPILERS = ("gcc", "clang")


@node
class CpuLimits:
    cores: int
    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    # The C compilers that are installed besides the usual one.
    other_compilers: tuple[str, ...] = ()
    # As compilers name it. Empty for that of the processor at hand.
    instruction_set: str = ""


@node
class GpuLimits:
    arch: str
    multiprocessors: int
    l2_bytes: int
    warp: int = 32
    threads_per_block: int = 1024
    block: tuple[int, ...] = (1024, 1024, 64)
    grid: tuple[int, ...] = (2**31 - 1, 65535, 65535)
    shared_bytes: int = 48 * 1024
    # AMD's Infinity Cache lies behind L2, and the runtime does not report it.
    l3_bytes: int = 0
    # The threads that one multiprocessor holds at once.
    resident_threads: int = 2048
    # Whether Triton is installed, which a kernel on the tensor cores needs.
    has_triton: bool = False

    @property
    def generation(self) -> int:
        """NVIDIA's compute capability, such as 90, or 0 for a card of AMD's."""
        return int(self.arch[3:]) if self.arch.startswith("sm_") else 0

    @property
    def has_async_copies(self) -> bool:
        return self.generation >= 80

    @property
    def has_tensor_cores(self) -> bool:
        """Those that Triton can use."""
        return self.generation >= 80 or self.arch.startswith(("gfx9", "gfx11", "gfx12"))

    @property
    def has_tf32(self) -> bool:
        return self.generation >= 80 or self.arch == "gfx942"


def _nvidia(
    arch: str, multiprocessors: int, l2_mib: int, shared_kib: int, threads: int
) -> GpuLimits:
    shared = shared_kib << 10
    return GpuLimits(
        arch, multiprocessors, l2_mib << 20, shared_bytes=shared, resident_threads=threads
    )


def _amd(arch: str, multiprocessors: int, l2_bytes: int, warp: int = 64, l3: int = 0) -> GpuLimits:
    # HIP measures a grid in threads, not blocks, and allows fewer than 2^32 along an axis.
    grid = (2**22 - 1, 65535, 65535)
    return GpuLimits(arch, multiprocessors, l2_bytes, warp, 1024, (1024,) * 3, grid, 64 * 1024, l3)


# Processor counts and cache sizes are those of a typical card: they only steer the defaults.
ARCHITECTURES = {
    "cuda": (
        _nvidia("sm_90", 132, 50, 227, 2048),
        _nvidia("sm_70", 80, 6, 96, 2048),
        _nvidia("sm_75", 40, 4, 64, 1024),
        _nvidia("sm_80", 108, 40, 163, 2048),
        _nvidia("sm_86", 84, 6, 99, 1536),
        _nvidia("sm_89", 128, 72, 99, 1536),
        _nvidia("sm_100", 148, 126, 227, 2048),
        _nvidia("sm_120", 170, 96, 99, 1536),
    ),
    "hip": (
        _amd("gfx90a", 110, 8 << 20),
        _amd("gfx908", 120, 8 << 20),
        _amd("gfx942", 304, 32 << 20, l3=256 << 20),
        _amd("gfx1030", 80, 4 << 20, warp=32, l3=128 << 20),
        _amd("gfx1100", 96, 6 << 20, warp=32, l3=96 << 20),
    ),
}


def plain_architecture(name: str) -> str:
    """Strip AMD's feature flags, as in `gfx90a:sramecc+:xnack-`.

    Code that is built without them runs under any of their settings.
    """
    return name.partition(":")[0]


def architecture(target: str, name: str | None = None) -> GpuLimits:
    """The limits of a named architecture, or by default of the first one listed for the target."""
    for limits in ARCHITECTURES[target]:
        if name is None or plain_architecture(str(name)) == limits.arch:
            return limits
    known = [limits.arch for limits in ARCHITECTURES[target]]
    raise UsageError(unknown(f"{target} architecture", name, known))
