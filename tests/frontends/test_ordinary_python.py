"""Python as people write it: objects, lists, closures, swaps, and lengths that the data decide."""

import functools
import itertools
import math
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import autotune
from autotune.ir.errors import KernelFault, UnsupportedError, UsageError
from tests.support import agrees, assert_agrees, assert_same, kernel_from, random


@dataclass
class Rod:
    u: np.ndarray
    rate: float
    time: float = 0.0
    notes: set = field(default_factory=set)
    SIDES = 2

    @property
    def inside(self):
        return self.u[1:-1]

    @staticmethod
    def curvature(u):
        return u[2:] - 2 * u[1:-1] + u[:-2]

    def step(self, dt):
        self.inside[:] += dt * self.rate * self.curvature(self.u) / self.SIDES
        self.time += dt

    def run(self, steps):
        for _ in range(steps):
            self.step(0.1)
            self.u = self.u * 0.99
        self.peak = self.u.max()
        return self


class Network:
    def __init__(self, *sizes):
        self.weights = [random(a, b) for a, b in itertools.pairwise(sizes)]
        self.activation = "tanh"

    def __call__(self, x):
        for weights in self.weights:
            x = np.tanh(x @ weights) if self.activation.lower() == "tanh" else x @ weights
        return x

    def train(self, x, epochs):
        self.losses = []
        for _ in range(epochs):
            layers = [x]
            for n in range(len(self.weights)):
                layers.append(np.tanh(layers[-1] @ self.weights[n]))
            error = layers[-1]
            self.losses.append((error**2).mean())
            for n in reversed(range(len(self.weights))):
                error, gradient = error @ self.weights[n].T, layers[n].T @ error
                self.weights[n] -= 0.01 * gradient


class State(NamedTuple):
    x: np.ndarray
    t: float = 0.0


def named_tuples(state, n):
    for _ in range(n):
        state = state._replace(x=state.x * 0.5 + state[1], t=state.t + 1)
    return state, State(state.x + 1)


def dicts(p, x):
    cache = {"sum": x.sum(), **{f"w{n}": p[f"w{n}"] * x for n in (1, 2)}}
    for n in range(len(x)):
        p["count"] += x[n] > p.get("limit", 1.0)
    p["it's */ new"] = "w3" in p
    return cache, [key for key in p if key != "w1"]


def made_objects(x):
    rod = Rod(x.copy(), 0.5, notes=None)
    rod.step(0.2)
    return replace(rod, rate=2.0), SimpleNamespace(total=rod.u.sum())


def closures(x, h):
    from math import tau

    import numpy.linalg as algebra

    def step(f, y, *, scale=2):
        return y + scale * h * f(y)

    with np.errstate(all="ignore"):
        for _ in range(3):
            x = step(lambda y: -y * h, x)  # noqa: B023
            h *= 0.5
    first, *others = (part.sum() for part in (x, 2 * x, 3 * x))
    return algebra.norm(x) * tau, first, others


def comprehensions(A):
    n, m = A.shape
    rows = [sum(A[i, j] * j for j in range(m)) for i in range(n)]
    table = [[A[i, j] + i for j in range(m)] for i in range(n)]
    large = [(i, v) for i, row in enumerate(A) for v in row if v > 1.2]
    tests = any(v > 1.4 for v in A[0]), all(v < 9 for v in rows)
    return rows, np.array(table), large, tests, max(rows), min(range(n), key=lambda i: rows[i])


def appends(x, limit):
    peaks, history, total = [], [x * 1], 0
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1] and x[i] > limit:
            peaks.append(i)
    while (total := total + x[0]) < 4:
        history.append(history[-1] * 0.5)
    return peaks, np.array(peaks), np.stack(history), len(history), peaks[1:] + [0]  # noqa: RUF005


def list_as_stack(A):
    stack, seen = [(0, 0)], np.zeros(A.shape, bool)
    while stack:
        i, j = stack.pop()
        if 0 <= i < A.shape[0] and 0 <= j < A.shape[1] and not seen[i, j] and A[i, j] > 0.6:
            seen[i, j] = True
            stack += [(i + 1, j), (i, j + 1)]
    return seen


def edit_distance(a, b):
    cost = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, j in itertools.product(range(len(a) + 1), range(len(b) + 1)):
        if min(i, j) == 0:
            cost[i][j] = i + j
        else:
            cost[i][j] = min(cost[i - 1][j - 1] + 0.5 * (a[i - 1] != b[j - 1]), cost[i - 1][j] + 1)
    return cost[-1][-1]


def list_arguments(values, pairs, shape):
    sums = [0.0, 0.0]
    for i, j in pairs:
        values[i] += values[j]
        sums[0] += values[i]
    return np.zeros(shape) + np.mean(values), sums


def swap_until_settled(old, new):
    for sweeps in range(50):  # noqa: B007
        new[1:-1] = 0.25 * old[2:] + 0.5 * old[1:-1] + 0.25 * old[:-2]
        if np.abs(new - old)[1:-1].max() < 0.02:
            break
        held = old
        old = new
        new = held
    old[0] = -1
    return sweeps, new * 1


def leapfrog(a, b, c):
    while b[1:-1].max() > 0.3:
        c[1:-1] = 0.4 * (b[2:] + b[:-2]) * 0.5 + 0.1 * a[1:-1]
        a, b, c = b, c, a
    return a + 2 * b


def first_iteration_differs(A):
    total, previous = 0, None
    for row in A:
        total = total + (row if previous is None else row * previous)
        previous = row
    return total


def sizes_from_floats(x, duration, step, centred):
    count = int(duration / step)
    kernel = np.exp(-np.arange(0, duration, step))
    out = np.zeros((count, 2)) if centred else np.ones(math.ceil(math.sqrt(count)))
    return out, kernel * x[0]


def lengths_from_data(x, labels):
    counts = np.zeros((labels.max() + 1, 2))
    np.add.at(counts, (labels, labels % 2), x)
    kept = x[x > 0.8]
    kept[0] = 7
    x[x > 0.8] = kept[::-1]
    for _ in range(3):
        kept = kept[kept > kept.min()]
    grown = np.zeros(0)
    for value in x[:4]:
        grown = np.append(grown, value)
    return counts, kept, grown, (x[:0] if x[1] > 9 else x[:3]) * 1


def records(particles, dt):
    particles["x"] += dt * particles["v"]
    for n in range(1, len(particles)):
        particles[n]["mass"] += particles[n - 1]["x"][1]
    particles[0] = particles[1]
    before, tally = particles.copy(), np.zeros(2, [("count", "i4"), ("centre", "f8", 3)])
    tally[1]["centre"] = particles["x"].mean(0)
    particles["v"] *= 2
    return particles[particles["mass"] > 2], sum(p["mass"] for p in particles[1:]), before[3], tally


def shrinking_points(n):
    rows, columns = np.mgrid[0:n, 0:3]
    z = rows * 0.3 + columns * 0.1j
    escaped = np.zeros(z.shape, int)
    rows.shape = columns.shape = z.shape = 3 * n
    for step in range(1, 9):
        z *= z
        left = abs(z) > 2
        escaped[rows[left], columns[left]] = step
        z, rows, columns = z[~left], rows[~left], columns[~left]
    return escaped


def small_languages(x, weights):
    best, clusters = None, [[] for _ in range(3)]
    try:
        for n, value in enumerate(x):
            clusters[n * n % 3].append(value * weights[n % 2 + 5])
            if value > 1.3 and (best is None or value < best):
                best = value
    except KeyError:
        raise ValueError("no such weight") from None
    sieve = np.ones(30, bool)
    for n in range(2, int(x[0] * 9)):
        sieve[2 * n :: n] = False
    return clusters, -1.0 if best is None else best, sieve


class Cached:
    def __init__(self):
        self.a, self.count = random(4), 3

    @functools.cached_property
    def total(self):
        return self.a.sum()


def corners(thing, table, x):
    thing.a[0] = 5
    if x[0] > 100:
        thing.count, thing.best = 0.5, x[0]
    table[table["mass"] > 1] = (0, 1, 2)
    found = sum({1: 1.0, 2: 5.0}.get(n, -1.0) for n in range(len(x)))
    return thing.total, found, max(x, key=lambda v: abs(v - 1))


def grids(A):
    best = (0, 0)
    for place in np.ndindex(A.shape):
        if A[place] > A[best]:
            best = place
    for (i, j), value in np.ndenumerate(A):
        A[i, j] = value + i if isinstance(value, float) and A.ndim in {1, 2} else 0
    return best


def particles(*dtypes):
    made = np.zeros(9, [("x", dtypes[0], 3), ("v", dtypes[0], 3), ("mass", dtypes[1])])
    made["x"], made["v"], made["mass"] = random(9, 3), random(9, 3, seed=1), random(9)
    return made


CASES = [
    (Rod.run, Rod(random(12), 0.3), 3),
    (Network.__call__, Network(4, 3, 2), random(5, 4)),
    (Network.train, Network(4, 3, 2), random(5, 4), 3),
    (named_tuples, State(random(6), 0.5), 3),
    (dicts, {"w1": 2.0, "w2": random(5), "count": 0}, random(5)),
    (made_objects, random(8)),
    (closures, random(7), 0.3),
    (comprehensions, random(5, 6)),
    (appends, random(30), 1.0),
    (appends, random(30), 9.0),
    (list_as_stack, random(6, 7) + np.eye(6, 7)),
    (edit_distance, random(9, dtype="int64") % 3, random(7, dtype="int64") % 3),
    (list_arguments, random(12).tolist(), [(n, n * 5 % 12) for n in range(12)], [2, 3]),
    (swap_until_settled, random(20), random(20)),
    (swap_until_settled, random(20, seed=3), random(20)),
    (leapfrog, random(9), random(9, seed=1), random(9, seed=2)),
    (first_iteration_differs, random(70, 3)),
    (sizes_from_floats, random(3), 2.0, 0.3, True),
    (lengths_from_data, random(20), random(20, dtype="int64") % 5),
    (records, particles("f8", "f8"), 0.1),
    (records, particles("f4", "f8"), 0.1),
    (grids, random(4, 5)),
    (shrinking_points, 7),
    (corners, Cached(), particles("f8", "f8"), random(20)),
    (small_languages, random(20), {5: 1.0, 6: 2.0}),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_it_does_what_python_does(case):
    agrees(*case)


@pytest.mark.parametrize("case", [CASES[n] for n in (0, 7, 13, 19)], ids=lambda c: c[0].__name__)
def test_on_a_gpu_too(gpu, case):
    function, *args = case
    assert_agrees(autotune.build(function, args, **gpu.options), function, args)


def test_a_float_can_change_a_size_between_calls():
    compiled = autotune.kernel(sizes_from_floats)
    for rest in ((2.0, 0.3, True), (2.0, 0.3, True), (2.0, 0.11, True), (5.0, 0.3, False)):
        assert_agrees(compiled, sizes_from_floats, (random(3), *rest))


class Tank:
    def __init__(self, level):
        self.level, self.drained, self.history = level, 0, []

    @autotune.kernel
    def drain(self, share):
        self.level *= 1 - share
        self.drained += 1
        for row in self.level:
            self.history.append((self.drained, row.sum()))
        return self.level.sum()


def test_a_kernel_in_a_class_is_a_method():
    tank = Tank(np.ones(4))
    assert (tank.drain(0.5), tank.drain(0.5), tank.drained) == (2, 1, 2)
    tank.level = np.ones((2, 3), np.float32)
    assert_same(tank.drain(0.5), np.float32(3))
    autotune.tune(tank.drain, (0.5,), trials=1)
    assert autotune.lookup(tank.drain, (0.5,)).exact
    assert tank.drained == 3
    assert tank.history == [(1, 0.5)] * 4 + [(2, 0.25)] * 4 + [(3, 1.5)] * 2


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("rows = [[0.0] * len(a)] * 300\nrows[0][0] = 1\nreturn rows", "too many"),
        (
            "out = []\nfor _ in range(99):\n    a += 1\n    out.append(a)\nreturn out",
            "share memory",
        ),
        ("out = [0]\nfor n in out:\n    if n < a[0]:\n        out.append(n + 1)", "runs over"),
        ("out = [1, 2]\nfor n, x in enumerate(out):\n    out[1] = x + 5", "runs over"),
        (
            "g = [[0] * 3] * 3\nfor i in range(99):\n    g[i % 3][0] += 1\nreturn g",
            "share|position",
        ),
        ("d = {1: 1, 2: 2}\nfor k, v in d.items():\n    d[2] = v + 9", "runs over"),
        ("for v in map(abs, a):\n    a[-1] += v", "made from"),
        ("np.nextafter(a[:9], a[:9], a[9:18])", "`out`"),
        ("for x in (v for v in a):\n    a[1] = x", "generator expression"),
        ("with np.errstate(all='raise'):\n    a /= 0", "silence"),
    ],
)
def test_what_would_differ_from_python_is_refused(tmp_path, body, problem):
    with pytest.raises(UnsupportedError, match=problem):
        autotune.kernel(kernel_from(tmp_path, body, 1))(random(40))


def test_data_that_ask_for_too_much_room_raise(tmp_path):
    with pytest.raises(KernelFault, match="the data ask for more than"):
        autotune.kernel(kernel_from(tmp_path, "return np.zeros(a[0])", 1))(np.array([10**12]))


def test_what_a_copy_would_hide_is_not_written(tmp_path):
    row, array = [0.0] * 3, np.zeros(3)
    compiled = autotune.kernel(kernel_from(tmp_path, "b[0] = 1.0\nreturn a[0][0]", 2))
    for args in (([row, [1.0] * 3], row), ([array, *random(9, 3)], array)):
        with pytest.raises(UsageError, match="one and the same"):
            compiled(*args)
    with pytest.raises(UsageError, match="one and the same"):
        autotune.kernel(kernel_from(tmp_path, "a[0][0] = 1.0", 1))([row] * 3)


def test_a_refusal_lists_everything_that_is_in_the_way(tmp_path):
    body = """
data = np.loadtxt("table")
scaled = data * a
for n in range(len(scaled)):
    a[n] = open("file")
class Inner:
    pass
return {1, 2}, np.genfromtxt(scaled)"""
    with pytest.raises(UnsupportedError) as refusal:
        autotune.kernel(kernel_from(tmp_path, body, 1))(random(4))
    heading, *lines = str(refusal.value).splitlines()
    assert "5 things" in heading
    assert [int(line.split(":")[1]) for line in lines] == [4, 7, 8, 10, 10]
