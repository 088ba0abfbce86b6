"""Carry out `StreamingStores`, once the loops have their final shape."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.nodes import Loop, Program, Statement
from autotune.ir.streams import streamable
from autotune.ir.tree import Path, map_with_paths
from autotune.targets.machine import Target


def stream_stores(program: Program, target: Target) -> Program:
    """If the schedule asks for it, mark the stores of long vector loops that can go past the cache."""

    def change(loop: Statement, path: Path) -> Statement:
        return (
            replace(loop, streamed=streamable(program, loop, path))
            if isinstance(loop, Loop)
            else loop
        )

    return map_with_paths(program, change) if program.options.streams else program
