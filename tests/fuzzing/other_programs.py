"""Random programs on whole arrays, and the random loops as C."""

import ast
import random

HEAD = "import numpy as np\ndef f(n, m, A, B, x, y, K, c, R, r, p):\n"


class ArrayWriter:
    """A value's shape is a string of sizes, such as `nm`. Nothing grows fast enough to overflow."""

    def __init__(self, seed):
        self.rng, self.temporaries = random.Random(seed), []

    def window(self, size):
        start = self.rng.choice([0, 0, 1, 2])
        plain = f"{start}:{start} + {size}"
        return self.rng.choice([plain] * 4 + [f"{size}:0:-1"])

    def view(self, shape, matrices, vectors):
        windows = list(map(self.window, shape))
        if len(shape) == 1:
            return f"{self.rng.choice(vectors)}[{windows[0]}]"
        name = self.rng.choice(matrices)
        return self.rng.choice(
            [f"{name}[{', '.join(windows)}]"] * 3 + [f"{name}[{', '.join(windows[::-1])}].T"]
        )

    def fixed(self, shape):
        return self.view(shape, "R", "r")

    def value(self, shape, depth):
        if not depth or self.rng.random() < 0.2:
            known = [name for name, own in self.temporaries if own == shape]
            return self.rng.choice([self.view(shape, "AB", "xy"), *known])
        other = self.rng.choice("nm")

        def inner(of=shape):
            return self.value(of, depth - 1)

        forms = [
            lambda: f"({inner()} {self.rng.choice('+-')} 0.25 * {inner()})",
            lambda: f"({inner()} * {self.fixed(shape)})",
            lambda: f"np.where({self.fixed(shape)} > 0, {inner()}, {inner()})",
            lambda: f"np.maximum({inner()}, {inner()})",
            lambda: f"np.{self.rng.choice(['abs', 'sin', 'tanh'])}({inner()})",
            lambda: f"np.cumsum({inner()}, axis={self.rng.randrange(len(shape))})",
            lambda: f"np.roll({inner()}, 1, axis=0)",
            lambda: f"({inner()} + 0.01 * np.sum({inner(other)}))",
            lambda: f"({self.fixed(shape[0] + other)} @ {inner(other + shape[1:])})",
        ]
        if len(shape) == 1:
            forms += [
                lambda: f"{inner(shape + other)}.sum(axis=1)",
                lambda: f"{inner(other + shape)}.sum(axis=0)",
                lambda: f"{self.rng.choice('xy')}[p[:{shape}]]",
            ]
        else:
            forms += [
                lambda: f"({inner()} - {inner(shape[1])})",
                lambda: f"({inner(shape[0])}[:, None] * {self.fixed(shape)})",
                lambda: f"np.outer({inner(shape[0])}, {self.fixed(shape[1])})",
                lambda: f"np.tril({inner()})",
            ]
        return self.rng.choice(forms)()

    def statement(self, may_name):
        shape = self.rng.choice(["n", "m", "nm", "nm", "mn", "nn"])
        value, kind = self.value(shape, 2), self.rng.random()
        if kind < 0.3 and may_name:
            self.temporaries.append((f"t{len(self.temporaries)}", shape))
            return f"{self.temporaries[-1][0]} = {value} * 0.5"
        target = self.view(shape, "AB", "xy")
        if kind > 0.9:
            return f"{target}[{self.fixed(shape)} > 0] = 0.5"
        return f"{target}[...] {self.rng.choice(['=', '=', '+=', '-='])} {value}"

    def source(self):
        lines = [self.statement(True) for _ in range(self.rng.randint(1, 3))]
        if self.rng.random() < 0.3:
            lines += ["for _ in range(3):", *(f"    {self.statement(False)}" for _ in range(2))]
        lines += [f"return {name}" for name, _ in self.temporaries[-1:]]
        return HEAD + "".join(f"    {line}\n" for line in lines)


_C_TYPES = {"float32": "float", "float64": "double", "int32": "int", "uint8": "unsigned char"}


class _CText(ast.NodeTransformer):
    """Expressions are spelled alike but for these. `B` and `K` are flat, and the others have rows."""

    def visit_Subscript(self, node):
        self.generic_visit(node)
        if not isinstance(node.slice, ast.Tuple):
            return node
        name, (row, column) = node.value.id, map(ast.unparse, node.slice.elts)
        return ast.Name(
            f"{name}[({row}) * w + ({column})]" if name in "BK" else f"{name}[{row}][{column}]"
        )

    def visit_FloorDiv(self, node):
        return ast.Div()

    def visit_Name(self, node):
        return ast.Name("fmax") if node.id == "max" else node


def _c_statement(node, declared):
    if isinstance(node, ast.For):
        given = list(map(ast.unparse, node.iter.args))
        start, stop, step = ("0", *given, "1") if len(given) == 1 else (*given, "1")[:3]
        index, test = node.target.id, ">" if step == "-1" else "<"
        head = f"for (int {index} = {start}; {index} {test} {stop}; {index} += {step})"
    elif isinstance(node, ast.If):
        head = f"if ({ast.unparse(node.test)})"
    else:
        text = ast.unparse(node)
        name = text.partition(" ")[0]
        is_new = name[0] == "s" and name not in declared
        declared.add(name)
        return f"{'double ' * is_new}{text};"
    return f"{head} {{\n" + "\n".join(_c_statement(inner, declared) for inner in node.body) + "\n}"


def as_c(source, args):
    """Loops that use no negative subscript, with one more parameter `w` for the length of a row."""
    _, *loops = _CText().visit(ast.parse(source)).body[1].body
    integer, fixed, declared = _C_TYPES[args[6].dtype.name], _C_TYPES[args[9].dtype.name], set()
    return (
        "#include <math.h>\n"
        f"void f(int w, int n, int m, double A[w][w], double *B, double *x, double y[w], {integer} *K, "
        f"{integer} *c, const double R[w][w], const {fixed} *r, const {integer} *p) {{\n"
        "double T[w][w];\nfor (int cell = 0; cell < w; cell++) for (int other = 0; other < w; other++) T[cell][other] = 0;\n"
        + "\n".join(
            _c_statement(loop, declared) for loop in loops if not isinstance(loop, ast.Return)
        )
        + "\n}\n"
    )
