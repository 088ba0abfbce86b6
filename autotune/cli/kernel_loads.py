"""What `explain` says of the GPU kernels of a schedule."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from autotune.ir.errors import BuildError, SetupError
from autotune.ir.kernels import shared_bytes
from autotune.ir.nodes import Program
from autotune.ir.roofs import Demand, data_sheet, demands, resident_blocks
from autotune.kernels.variants import artifact_for
from autotune.targets.artifact import Artifact
from autotune.targets.gpu_compilers import Resources, resources_by_kernel
from autotune.targets.machine import Target
from autotune.transformations import Schedule


def described_kernels(program: Program, schedule: Schedule, target: Target) -> list[dict[str, Any]]:
    if not target.gpu:
        return []
    real = replace(target, emulated=False)
    found = list(demands(schedule.replay(program), target.gpu))
    used = _resources(artifact_for(program, schedule, real))
    return [
        _described(demand, used[n] if len(used) == len(found) else None, real)
        for n, demand in enumerate(found)
    ]


def _resources(artifact: Artifact) -> list[Resources]:
    """For each GPU kernel, or nothing if there is no compiler for the card."""
    plan, target = artifact.plan, artifact.target
    with suppress(SetupError, BuildError):
        if plan and target.gpu:
            known: dict[str, Resources] = {}
            if len(plan.kernels) > len(plan.tile_kernels):
                known = resources_by_kernel(
                    artifact.device_source, target.name, target.gpu.arch, artifact.strict_fp
                )
            for kernel in plan.tile_kernels:
                from autotune.targets.triton_compiler import run_triton

                known[kernel.name] = run_triton(kernel, target).resources
            return [known[name] for name in plan.kernels]
    return []


def _described(demand: Demand, used: Resources | None, target: Target) -> dict[str, Any]:
    assert target.gpu
    gpu, traffic, most = target.gpu, demand.traffic, demand.loads[demand.roof] or 1
    shared = (
        used.shared_bytes if used and demand.launch.tiles else shared_bytes(demand.launch, gpu.warp)
    )
    blocks, limit = resident_blocks(gpu, demand.threads, used.registers if used else 0, shared)
    warps = -(-demand.threads // gpu.warp)
    return {
        "name": demand.launch.name,
        "blocks": demand.blocks,
        "threads": demand.threads,
        "registers": used and used.registers,
        "spill_bytes": used and used.spill_bytes,
        "shared_bytes": shared,
        "occupancy": blocks * warps * gpu.warp / gpu.resident_threads,
        "occupancy_limit": limit,
        "waves": demand.blocks / (max(blocks, 1) * gpu.multiprocessors),
        "global_bytes": traffic.asked.total(),
        "least_bytes": sum(traffic.least.values()),
        "bank_conflicts": None if demand.launch.tiles else traffic.bank_conflicts,
        "roof": demand.roof,
        "roofs": {name: load / most for name, load in demand.loads.items() if load},
    }


def kernel_lines(kernels: list[dict[str, Any]], target: Target) -> Iterator[str]:
    assert target.gpu
    card = data_sheet(target.gpu).card
    yield f"Its GPU kernels, by estimated counts and the limits of the {card}. Nothing was timed:"
    for k in kernels:
        uses = [f"{k['blocks']:,} block{'s' * (k['blocks'] != 1)} of {k['threads']} threads"]
        uses += [f"{k['registers'] or 'unknown'} registers", f"{k['shared_bytes']:,} shared bytes"]
        uses += [f"{k['spill_bytes']} bytes spilled"] * bool(k["spill_bytes"])
        moves = [
            f"{k['global_bytes'] / max(k['least_bytes'], 1):.2f}x the minimum of {k['least_bytes']:,} bytes"
        ]
        moves += (
            [f"{k['bank_conflicts']:,} bank conflicts"] if k["bank_conflicts"] is not None else []
        )
        others = [
            f"{name} at {share:.0%}" for name, share in k["roofs"].items() if name != k["roof"]
        ]
        yield f"  {k['name']}: {', '.join(uses)}"
        yield f"    occupancy  {k['occupancy']:.0%}, limited by {k['occupancy_limit']}; {k['waves']:.2f} waves"
        yield f"    traffic    {', '.join(moves)}"
        yield f"    roof       bound by {k['roof']}" + f" ({', '.join(others)})" * bool(others)
