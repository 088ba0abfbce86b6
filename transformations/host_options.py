from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.errors import unknown
from autotune.ir.limits import COMPILERS
from autotune.ir.nodes import Program
from autotune.transformations.base import Transformation, require, require_between


@dataclass(frozen=True)
class CompilerOptions(Transformation):
    """Choose the C `compiler`, the widest vectors that it makes by itself, and whether it `unrolls`.

    Where `CC` is set or that compiler is missing, the usual one builds the code.

    Example on `scale`: CompilerOptions("clang", 32, True)
    """

    compiler: str = ""
    vector_bytes: int = 0
    unrolls: bool = False

    def apply(self, program: Program) -> Program:
        require(self.compiler in ("", *COMPILERS), unknown("compiler", self.compiler, COMPILERS))
        require(self.vector_bytes in (0, 16, 32, 64), "vectors have 16, 32 or 64 bytes")
        return replace(program, options=replace(program.options, **vars(self)))


@dataclass(frozen=True)
class ThreadLimit(Transformation):
    """Run the loops that are on the CPU's threads on at most so many.

    Example on `scale`: Multithreading("i"), ThreadLimit(4)
    """

    threads: int

    def apply(self, program: Program) -> Program:
        require_between(self.threads, 1, 4096, "the number of threads")
        return replace(program, options=replace(program.options, threads=self.threads))


@dataclass(frozen=True)
class StreamingStores(Transformation):
    """Write large outputs past the CPU's caches, which saves reading the lines that are replaced.

    It applies to each long vector loop that fills a row of an array which the program never reads.

    Example on `scale`: Vectorization("j", 4), StreamingStores()
    """

    def apply(self, program: Program) -> Program:
        return replace(program, options=replace(program.options, streams=True))
