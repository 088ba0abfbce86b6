"""What the candidates of a hand-written kernel are checked against."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.ir.dtypes import FLOATS, HALVES, epsilon
from autotune.ir.errors import AutotuneError, DeviceError, KernelFault, UsageError
from autotune.ir.templates import settings_text
from autotune.kernels.source import Call
from autotune.measure.comparison import COARSE_ROUNDINGS
from autotune.measure.pools import Pool
from autotune.measure.worker import ChildLost
from autotune.measure.workload import Workload

# Even a map may use a fast intrinsic, or differ from its reference by a short sum's rounding.
_LEAST_DEPTH = 1024


class FailedBaseline(AutotuneError):
    """The knobs that were to be the baseline crash, hang or give wrong results."""


def with_expectations(workload: Workload, call: Call) -> Workload:
    """Nothing is known of the code, so the length of its sums is guessed from the arrays."""
    arrays, (reference, tolerance) = workload.arrays, call.expected
    sizes = [array.size for array in arrays.values()]
    smallest = min((arrays[n].size if n in arrays else 1 for n in workload.outputs), default=1)
    largest = max(sizes, default=0)
    depth = max(_LEAST_DEPTH, math.isqrt(largest), largest // max(smallest, 1))
    halves = [epsilon(a.dtype.name) for a in arrays.values() if a.dtype.name in HALVES]
    coarse = max(halves, default=0.0) if tolerance is None else tolerance / COARSE_ROUNDINGS
    expected = _reference_results(call, arrays, workload.outputs) if reference else None
    return replace(
        workload,
        outputs=workload.outputs if expected is None else tuple(expected),
        depth=depth if tolerance is None else int(tolerance > 0),
        coarse_epsilon=coarse,
        expected=expected,
    )


def _reference_results(
    call: Call, arrays: Mapping[str, Any], outputs: tuple[str, ...]
) -> dict[str, Any]:
    program, reference, arguments = call.program, call.expected.reference, call.arguments
    assert reference
    copies = {name: array.copy() for name, array in arrays.items()}

    def value(name: str) -> Any:
        kind = arguments.types[name]
        name = getattr(kind, "parameter", name)
        if name not in copies:
            return arguments.sizes.get(name)
        dtype = getattr(arguments.types[name], "dtype", "")
        if dtype.startswith("complex"):
            return copies[name].view(dtype)[..., 0]
        return copies[name] if copies[name].ndim else copies[name].item()

    try:
        returned = reference(*map(value, arguments.types))
    except Exception as error:
        raise UsageError(
            f"the `reference` of `{program.name}` failed: {type(error).__name__}: {error}"
        ) from error
    changed = [n for n in copies if copies[n].tobytes() != arrays[n].tobytes()]
    if read_only := [name for name in changed if name not in outputs]:
        raise UsageError(
            f"the `reference` changes `{read_only[0]}`, which `{program.name}` cannot write"
        )
    is_new = returned is not None and not any(returned is copy for copy in copies.values())
    if is_new and not changed and not program.results:
        raise UsageError(
            f"the `reference` returns its result, and `{program.name}` stores it in an "
            "argument: let the reference do so too, as in `y[:] = ...`"
        )
    expected = {name: copies[name] for name in outputs if name in copies}
    if program.results and returned is not None:
        (name,) = program.results
        expected[name] = np.asarray(returned, program.containers[name].dtype)
    return expected


def load_template(call: Call, workload: Workload, pool: Pool, deadline: float) -> float:
    """Hand the workload to the pool's timer, and give the baseline's seconds."""
    seconds = _loaded(workload, pool, deadline)
    if not pool.timer.changes_nothing():
        return seconds
    # The outputs hold the results already, which would hide a candidate's missing stores.
    floats = [n for n in workload.outputs if workload.arrays[n].dtype.name in FLOATS]
    expected = {name: workload.arrays[name] for name in workload.outputs}
    poisoned = frozenset[str]()
    for name in floats or workload.outputs:
        try:
            _loaded(
                replace(workload, poisoned=poisoned | {name}, expected=expected), pool, deadline
            )
        except FailedBaseline:
            continue
        poisoned |= {name}
    if not poisoned:
        warnings.warn(
            f"`{call.program.name}` changes none of these arguments, so a candidate that does "
            "nothing would pass for right. Tune it on other data.",
            RuntimeWarning,
            stacklevel=2,
        )
    return _loaded(replace(workload, poisoned=poisoned, expected=expected), pool, deadline)


def _loaded(workload: Workload, pool: Pool, deadline: float) -> float:
    try:
        return pool.timer.load(workload, deadline)
    except (ChildLost, DeviceError, KernelFault) as error:
        own = workload.baseline.artifact.hand_written
        knobs, cause = settings_text(dict(own.knobs if own else ())), getattr(error, "cause", error)
        raise FailedBaseline(f"with {knobs or 'no knobs'}, {cause}") from None
