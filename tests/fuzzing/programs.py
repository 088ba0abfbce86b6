"""Random programs in loops, arrays or C, and random schedules for them that no space would propose.

A long run: python -m tests.fuzzing.programs FIRST_SEED LAST_SEED [TARGET]
"""

import copy
import random
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np

import autotune
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import Launch, Loop
from autotune.ir.pieces import pieces_of
from autotune.ir.tree import find_all, locate
from autotune.kernels.api import prepare
from autotune.kernels.families import generic_artifact
from autotune.kernels.running import run
from autotune.kernels.variants import is_legal
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.machine import host
from autotune.testing import device_array
from autotune.transformations import Normalization, Schedule, Transformation
from autotune.transformations.bands import longest_band
from autotune.transformations.schedule import applied
from tests.fuzzing.other_programs import HEAD, ArrayWriter, as_c
from tests.support import fetched, module_from

SIZES = (0, 1, 2, 3, 5, 7, 7, 11, 11, 13, 17)
FLOATS, INTEGERS = {"A": 2, "B": 2, "x": 1, "y": 1, "T": 2}, {"K": 2, "c": 1}
STYLES = "loops", "arrays", "c"
NUMBERS = (0, 1, 1, 2, 2, 3, 4, 4, 8, 16, 32)


class Writer:
    def __init__(self, seed, wraps=True):
        self.rng, self.wraps = random.Random(seed), wraps
        self.lines, self.scalars = [], 0

    def subscript(self, indices):
        i, j = (self.rng.choice(indices or ["1"]) for _ in range(2))
        return self.rng.choice(
            [i] * 12
            + [
                f"{i} + 1",
                f"{i} + 1",
                f"{i} - 1" if self.wraps else f"{i} + 2",
                f"n - {i}" if self.wraps else f"n + m + 1 - {i}",
                f"{i} + {j}",
                f"2 * {i}",
                f"{i} // 2",
                f"p[{i}]",
                "0",
            ]
        )

    def element(self, arrays, indices):
        name = self.rng.choice(list(arrays))
        if len(indices) >= arrays[name] and self.rng.random() < 0.5:
            return f"{name}[{', '.join(self.rng.sample(indices, arrays[name]))}]"
        return f"{name}[{', '.join(self.subscript(indices) for _ in range(arrays[name]))}]"

    def value(self, indices, scalars):
        """No product of two things that change, so that nothing overflows."""
        terms = []
        for _ in range(self.rng.randint(1, 2)):
            fixed = self.element({"R": 2, "r": 1}, indices)
            moving = self.rng.choice([self.element(FLOATS, indices), *scalars[-1:]])
            terms.append(
                self.rng.choice(
                    [
                        fixed,
                        f"0.25 * {moving}",
                        f"{moving} * {fixed}",
                        f"{fixed} * {self.element({'R': 2}, indices)}",
                    ]
                )
            )
        return self.rng.choice([" + ", " - "]).join(terms)

    def statement(self, indices, scalars):
        kind, value = self.rng.random(), self.value(indices, scalars)
        if kind < 0.15:
            other = self.element(INTEGERS | {"p": 1}, indices)
            return f"{self.element(INTEGERS, indices)} {self.rng.choice(['=', '+=', '^='])} {other} * 3"
        target = (
            self.rng.choice(scalars) if scalars and kind < 0.4 else self.element(FLOATS, indices)
        )
        return self.rng.choice(
            [
                f"{target} = {value}",
                f"{target} += {value}",
                f"{target} += {value}",
                f"{target} = max({target}, {value})",
            ]
        )

    def block(self, indices, scalars, depth):
        indent = "    " * depth
        for _ in range(self.rng.choice([1, 1, 1, 2, 2, 3])):
            kind = self.rng.random()
            if kind < (0.9, 0.7, 0.35, 0)[len(indices)] and len(self.lines) < 10:
                name, size = "ijk"[len(indices)], self.rng.choice("nm")
                outer = indices[-1] if indices else "1"
                bounds = [size] * 6 + [
                    f"1, {size}",
                    outer,
                    f"{outer}, {size}",
                    f"0, {size}, 2",
                    f"{size} - 1, -1, -1",
                ]
                self.lines.append(f"{indent}for {name} in range({self.rng.choice(bounds)}):")
                self.block([*indices, name], scalars, depth + 1)
            elif kind > 0.9 and indices and depth < 5:
                i, j = self.rng.choice(indices), self.rng.choice([*indices, "n - 2"])
                test = self.rng.choice(
                    [f"{i} < {j}", f"{i} % 2 == 0", f"{i} != {j}", f"r[{i}] > 0"]
                )
                self.lines.append(f"{indent}if {test}:")
                self.block(indices, scalars, depth + 1)
            else:
                if self.rng.random() < 0.2:
                    self.scalars += 1
                    self.lines.append(
                        f"{indent}s{self.scalars} = {self.element({'R': 2}, indices)} + x[0] * 0"
                    )
                    scalars = [*scalars, f"s{self.scalars}"]
                self.lines.append(indent + self.statement(indices, scalars))

    def source(self):
        self.block([], [], 1)
        head = f"{HEAD}    T = np.zeros_like(A)\n"
        return head + "\n".join(self.lines) + self.rng.choice(["\n", "\n    return T\n"])


def arguments(rng):
    n, m = rng.choice(SIZES), rng.choice(SIZES)
    room, data = 2 * max(n, m, 1) + 2, np.random.default_rng(rng.randrange(2**32))
    square, line = (room, room), (room,)
    floats = [data.uniform(-1, 1, shape) for shape in (square, square, line, line)]
    integers = [
        data.integers(0, 99, square, rng.choice(["int32", "uint8"])),
        data.integers(0, 99, line, "int32"),
    ]
    integers[1] = integers[1].astype(integers[0].dtype)
    fixed = [
        data.uniform(-0.3, 0.3, square),
        data.uniform(-0.3, 0.3, line).astype(rng.choice(["float32", "float64"])),
    ]
    return n, m, *floats, *integers, *fixed, data.integers(0, room, line).astype(integers[0].dtype)


def arbitrary_step(rng, program, on_gpu):
    """Any transformation with any arguments, though mostly ones that exist."""
    kinds = [k for k in Transformation.registry.values() if k.__module__.startswith("autotune.")]
    kind = rng.choice([k for k in kinds if on_gpu or ".gpu." not in k.__module__])
    loops = [loop.name for loop in find_all(program.body, Loop)] or ["i"]
    first = rng.choice(loops)
    band = (
        [s.name for s in longest_band(locate(program, first)[0])][: rng.randint(1, 3)]
        if find_all(program.body, Loop)
        else loops
    )
    values = {}
    for field in fields(kind):
        options = {
            "LoopName": [first] if not values else loops,
            "ArrayName": list(program.containers),
            "KernelName": [s.name for s in find_all(program.body, Launch)] or ["none"],
            "tuple[LoopName, ...]": [tuple(rng.sample(band, len(band)))],
            "tuple[ArrayName, ...]": [(name,) for name in program.containers],
            "tuple[int, ...]": [tuple(rng.choice(NUMBERS) for _ in band)],
            "int": NUMBERS,
            "bool": [False, True],
        }
        values[field.name] = rng.choice(options.get(field.type, "xyz"))
    if "times" in values:
        depths = [len(piece.indices) for piece in pieces_of(locate(program, first)[0])]
        rows = range(max(depths))
        values["times"] = tuple(
            ", ".join(
                " ".join(
                    str(
                        int(a == d) + (a < d) * rng.choice([0, 0, 1])
                        if a < depth
                        else rng.choice([0, 0, 1])
                    )
                    for a in range(depth + 1)
                )
                for d in rows
            )
            for depth in depths
        )
        values["sizes"], values["order"] = (
            values["sizes"][: len(rows)],
            tuple(rng.sample(rows, len(rows))),
        )
    return kind(**values)


def arbitrary_schedule(rng, program, target):
    steps, state = (), program
    for attempt in range(25):
        with suppress(IllegalScheduleError):
            step = (
                Normalization()
                if not attempt and rng.random() < 0.8
                else arbitrary_step(rng, state, target.gpu)
            )
            after = applied(step, state)
            if after != state and len(steps) < 5:
                steps, state = (*steps, step), after
    while not is_legal(Schedule(steps), program, target):
        steps = steps[:-1]
    return Schedule(steps)


def for_any_size(kernel, call, schedule):
    """What runs the schedule's code for any size, or None if it has none that suits the call."""
    member = generic_artifact(call.program, schedule, host())
    if not member or not call.meets(member[1].assumptions):
        return None
    executable = Executable(compile_artifact(member[1]))
    return lambda *args: run(executable, prepare(kernel, args)[1])


def check(seed, folder, target, count=3, style="loops", arbitrary=0):
    """Compare schedules of one program with Python. Gives how many there were.

    `count` come from its space, and as many, or else `arbitrary`, are made of random steps.
    """
    writer = ArrayWriter(seed) if style == "arrays" else Writer(seed, wraps=style != "c")
    rng, source = random.Random(seed), writer.source()
    function, args = module_from(folder / f"program{seed}.py", source).f, arguments(rng)
    expected = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected += (function(*expected),)
    kernel = autotune.kernel(function, target=target)
    if style == "c":
        (path := folder / f"program{seed}.c").write_text(source := as_c(source, args))
        kernel, width = autotune.load_c(path, target=target), len(args[2])
        args, expected = (width, *args), (width, *expected[:-1], None)

    def fresh():
        """On a GPU, every other program has its arrays on the device."""
        place = partial(device_array, target=target) if target != "cpu" and seed % 2 else np.copy
        return tuple(place(a) if isinstance(a, np.ndarray) else a for a in args)

    _, call = prepare(kernel, fresh())
    schedules = autotune.sample(kernel, fresh(), count=count, seed=seed)
    schedules += [
        arbitrary_schedule(rng, call.program, call.target(target))
        for _ in range(arbitrary or count)
    ]
    for number, schedule in enumerate(schedules := list(dict.fromkeys(schedules))):
        is_generic = target == "cpu" and number % 5 == 4
        try:
            built = (is_generic and for_any_size(kernel, call, schedule)) or autotune.build(
                kernel, fresh(), schedule=schedule, emulate=target != "cpu"
            )
            # The second call takes the shortcut.
            found = [x for given in (fresh(), fresh()) for x in fetched((*given, built(*given)))]
            for ours, theirs in zip(found, 2 * expected, strict=True):
                if isinstance(theirs, np.ndarray):
                    # Some products are float32, and may be fused or summed in another order.
                    slack = 1e-6 * np.abs(theirs).max(initial=0.3) * (theirs.dtype.kind == "f")
                    np.testing.assert_allclose(ours, theirs, rtol=0, atol=slack)
        except Exception as error:
            error.add_note(
                f"sizes {args[: 3 if style == 'c' else 2]}, {is_generic = }\n{source}\n{schedule}"
            )
            raise
    return len(schedules)


def main(first, last, target="cpu"):
    pairs, failures = 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(first), int(last)):
            try:
                pairs += check(seed, Path(folder), target, 5, STYLES[seed % 3], arbitrary=25)
            except Exception:
                failures += 1
                print(f"seed {seed} fails:\n{traceback.format_exc(-3)}", flush=True)
            if seed % 25 == 0 or seed == int(last) - 1:
                print(
                    f"up to seed {seed}: {pairs} pairs agree, {failures} programs fail", flush=True
                )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
