"""Where a container lives, and how a loop runs."""

from __future__ import annotations

from enum import StrEnum


class Storage(StrEnum):
    """Where a container lives. A host or device array can have a copy on the other side."""

    HOST = "host"
    DEVICE = "device"
    SHARED = "shared"
    # Row `t` is in the registers of thread `t` along X, and no other thread uses it.
    REGISTERS = "registers"


class Mode(StrEnum):
    """How the iterations of a loop are run."""

    # In order.
    SERIAL = "serial"
    # In order, with `width` copies of the body.
    UNROLLED = "unrolled"
    # On the CPU's SIMD lanes, `width` iterations at a time.
    VECTOR = "vector"
    # On the CPU's threads, which take `width` iterations at a time, or even shares if that is 0.
    THREADS = "threads"
    # Sequential on the host. The launches of every `width` iterations form one GPU graph.
    GRAPH = "graph"
    # On the blocks of a GPU's grid, along `axis`.
    GPU_BLOCKS = "gpu blocks"
    # On the `width` threads of a block, along `axis`.
    GPU_THREADS = "gpu threads"
    # On every thread of the block, whatever the conditions of the enclosing maps say.
    GPU_TEAM = "gpu team"
    # From lowering: unrolled until no loop is left.
    FULLY_UNROLLED = "fully unrolled"
    # From lowering: written out as operations on vector registers of `width` lanes.
    EXPLICIT_VECTOR = "explicit vector"
    # From lowering: the iterations are independent, but the compiler is left to find that out.
    AUTO_VECTOR = "auto vector"
    # From lowering: in order, and it ends as soon as the `if` that makes up its body fails.
    EARLY_EXIT = "early exit"

    @property
    def is_vector(self) -> bool:
        return self in (Mode.VECTOR, Mode.EXPLICIT_VECTOR, Mode.AUTO_VECTOR)

    @property
    def is_parallel_on_cpu(self) -> bool:
        return self is Mode.THREADS or self.is_vector

    @property
    def on_gpu(self) -> bool:
        return self in (Mode.GPU_BLOCKS, Mode.GPU_THREADS, Mode.GPU_TEAM)
