"""What a worker needs in order to judge candidates for one call."""

from __future__ import annotations

from autotune.ir.errors import AutotuneError, BuildError, IllegalScheduleError
from autotune.ir.expr import MATH_FUNCTIONS, Op
from autotune.ir.footprints import reads_old_content
from autotune.ir.half_precision import coarsest_rounding
from autotune.ir.tree import all_expressions, written_names
from autotune.ir.work import rounding_depth
from autotune.kernels.memory import require_memory
from autotune.kernels.source import Call
from autotune.kernels.variants import mention_triton
from autotune.measure.pools import Pool, WorkerLost
from autotune.measure.worker import ChildLost
from autotune.measure.workload import Status, Workload
from autotune.search.candidates import Candidate
from autotune.search.jobs import Job
from autotune.search.template_checks import load_template, with_expectations
from autotune.search_spaces.space import Space
from autotune.targets.executable import Binary
from autotune.targets.machine import Target


class SlowBaseline(AutotuneError):
    """The baseline ran past its limit."""


def space_of(call: Call, target: Target, job: Job) -> Space:
    only = tuple((pattern, tuple(options)) for pattern, options in job.only.items())
    space = Space(call.program, target.cpu, target.gpu, job.blas, only, tuple(job.rules))
    mention_triton(space)
    return space


def binary_of(candidate: Candidate) -> Binary:
    if candidate.binary is None:
        raise (BuildError if candidate.is_legal else IllegalScheduleError)(candidate.reason)
    return candidate.binary


def make_workload(call: Call, baseline: Binary) -> Workload:
    program = call.program
    written = written_names(program.body) | baseline.artifact.written
    call.arguments.check_access(written)
    require_memory(sum(array.nbytes for array in call.arguments.arrays.values()))
    arrays = {name: call.arguments.on_host(name) for name in call.arguments.arrays}
    outputs = tuple(name for name in program.containers if name in program.visible & written)
    if program.template:
        plain = Workload(
            arrays, call.arguments.sizes, outputs, frozenset(), 0, baseline, program.resident
        )
        return with_expectations(plain, call)
    # Right answers left over from an earlier call would hide a candidate's missing stores.
    poisoned = {name for name in outputs if not reads_old_content(program, program.body, name)}
    # A GPU's exp and sin round differently from the host's, however strict the arithmetic.
    calls_math = any(
        isinstance(e, Op) and e.op in (*MATH_FUNCTIONS, "pow")
        for e in all_expressions(program.body)
    )
    exact = program.strict_fp and not (calls_math and baseline.artifact.target.gpu)
    depth = 0 if exact else rounding_depth(program)
    return Workload(
        arrays,
        call.arguments.sizes,
        outputs,
        frozenset(poisoned),
        depth,
        baseline,
        program.resident,
        coarsest_rounding(program),
    )


def load(call: Call, baseline: Binary, pool: Pool, deadline: float) -> float:
    """Hand the call to the pool's timer. Gives the baseline's seconds."""
    workload = make_workload(call, baseline)
    if call.program.template:
        return load_template(call, workload, pool, deadline)
    try:
        return pool.timer.load(workload, deadline)
    except ChildLost as lost:
        kind = WorkerLost if lost.measurement.status is Status.CRASHED else SlowBaseline
        raise kind(
            f"the baseline of `{call.program.name}` did not finish: {lost}. Try smaller sizes."
        ) from None
