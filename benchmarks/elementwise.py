"""Each operator of the IR on floats, on one thread, beside NumPy's or SciPy's ufunc.

Run from the repository's root: python -m benchmarks.elementwise
"""

import argparse
import statistics
import time
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from autotune.ir.expr import ZERO, Const, Sym, cast, const, op
from autotune.ir.nodes import Assign, Container, Loop, Program
from autotune.ir.operators import OPERATORS
from autotune.kernels.variants import compile_schedule, default_schedule
from autotune.targets.machine import host

DTYPES = ("float32", "float64")
# The ufuncs whose names are not the operator's.
UFUNCS = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "floordiv": np.floor_divide,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "erf": special.erf,
    "erfc": special.erfc,
    "tgamma": special.gamma,
    "lgamma": special.gammaln,
    "fma": lambda a, b, c, out: np.add(np.multiply(a, b, out=out), c, out=out),
}
# Where the first operand lies, if not between -10 and 10.
DOMAINS = {
    **dict.fromkeys(("asin", "acos", "atanh"), (-1, 1)),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "sqrt", "pow"), (0, 10)),
    **dict.fromkeys(("tgamma", "lgamma"), (0, 10)),
    "acosh": (1, 10),
}
EXPONENTS = (3, 8, -2, 1.5, -0.5)


def cases():
    """By name: the formula of some elements, the ufunc, the number of operands, and their domain."""
    found = {}
    for name, row in OPERATORS.items():
        ufunc = UFUNCS.get(name) or getattr(np, name, None)
        if ufunc and (row.template("float32") or row.gives_bool):
            found[name] = partial(op, name), ufunc, row.arity, DOMAINS.get(name, (-10, 10))
    found["select"] = (
        lambda a, b: op("select", op("lt", a, b), a, op("neg", b)),
        lambda a, b, out: np.where(a < b, a, -b),
        2,
        (-10, 10),
    )
    found["cast"] = (
        lambda a: cast(a, "int32"),
        lambda a, out: np.positive(a, out=out, casting="unsafe"),
        1,
        (-10, 10),
    )
    for exponent in EXPONENTS:
        found[f"x ** {exponent}"] = (
            lambda a, exponent=exponent: op("pow", a, const(exponent, a.dtype)),
            lambda a, out, exponent=exponent: np.power(a, exponent, out=out),
            1,
            DOMAINS["pow"],
        )
    return found


def compiled(formula, operands):
    """The code for `out[i] = formula(x0[i], ...)` under the default schedule, and the dtype of `out`."""
    index, shape = Sym("i"), (Const(len(operands[0])),)
    inputs = [Container(f"x{n}", x.dtype.name, shape) for n, x in enumerate(operands)]
    value = formula(*(x.at(index) for x in inputs))
    out = Container("out", value.dtype, shape)
    loop = Loop(index.name, ZERO, shape[0], (Assign(out.at(index), value),))
    program = Program("audit", (out, *inputs), (), (loop,))
    target = replace(host(), cpu=replace(host().cpu, cores=1))
    return compile_schedule(program, default_schedule(program, target), target), value.dtype


def seconds(run):
    began = time.thread_time()
    run()
    return time.thread_time() - began


def audit(case, dtype, size, rounds):
    """Nanoseconds an element, the speed over the ufunc's, and the most that the two differ in ulp."""
    formula, ufunc, arity, domain = case
    rng = np.random.default_rng(0)
    operands = [
        rng.uniform(*(domain if n == 0 else (-4, 4)), size).astype(dtype) for n in range(arity)
    ]
    executable, result = compiled(formula, operands)
    arrays = {"out": (out := np.empty(size, result))} | {f"x{n}": x for n, x in enumerate(operands)}
    frame, entry = executable.frame(arrays, {}, None), executable.entry(None)[0]
    runs = partial(entry, frame.addresses, frame.sizes), partial(ufunc, *operands, out=out)
    expected = runs[1]().astype(float)
    times = [[seconds(run) for run in runs[::-1]] for _ in range(rounds)]
    theirs, ours = map(statistics.median, zip(*times, strict=True))
    unit = np.spacing(np.abs(expected).astype(dtype))
    return 1e9 * ours / size, theirs / ours, np.nanmax(np.abs(out - expected) / unit)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--size", type=int, default=1 << 20)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args(arguments)
    print(f"| Operator | {' | '.join(f'{d}, ns | Speed | ulp' for d in DTYPES)} |\n{'|---' * 7}|")
    speeds = {}
    for name, case in cases().items():
        if name in options.operators or not options.operators:
            with np.errstate(all="ignore"):
                rows = {d: audit(case, d, options.size, options.rounds) for d in DTYPES}
            cells = ("{:.2f} | {:.2f}x | {:.0f}".format(*row) for row in rows.values())
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
            speeds |= {f"{name} of {dtype}": row[1] for dtype, row in rows.items()}
    slower = [f"{name} ({speed:.2f}x)" for name, speed in speeds.items() if speed < 0.95]
    print(f"Over the ufuncs: {statistics.geometric_mean(speeds.values()):.2f}x in geometric mean")
    print(f"More than 5% slower: {', '.join(slower) or 'none'}")


if __name__ == "__main__":
    main()
