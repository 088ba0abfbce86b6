"""Write the parts of the docs that come from the code: python -m docs.generate

Such a part stands between `<!-- generated: NAME -->` and `<!-- end -->`, and the function NAME here
gives its text. A test fails while a page is out of date.
"""

import dataclasses
import inspect
import re
import textwrap
import typing
from pathlib import Path

import autotune
import autotune.transformations as steps
from autotune.frontends.aten.operators import OPERATORS as ATEN
from autotune.frontends.aten.table import Kind
from autotune.ir import expr, nodes
from autotune.ir.dtypes import ELEMENT_TYPES
from autotune.ir.operators import CHECKS, OPERATORS
from autotune.ir.printer import show
from autotune.ir.tree import specialise
from autotune.kernels.api import prepare
from autotune.search import loop, strategies
from autotune.search_spaces import draft, knobs
from autotune.targets.lowering import PASSES
from autotune.transformations.made import Made, NewElement, Role
from docs import example_kernels

FOLDER = Path(__file__).parent
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_EXAMPLE = re.compile(r"\n\nExample on `(\w+)`: (.*)", re.DOTALL)


def _parameters(item):
    found = []
    for p in inspect.signature(item).parameters.values():
        if p.kind is p.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        default = "..." if repr(p.default).startswith("<") else repr(p.default)
        name = "*" * (p.kind is p.VAR_POSITIONAL) + p.name
        found += [name + f"={default}" * (p.default is not p.empty)] * (p.name != "self")
    return f"({', '.join(found)})"


def _line(item):
    return " ".join(inspect.getdoc(item).split())


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in lines)


def _entry(item, prefix):
    """A function or class, with those of its members that have a docstring."""
    is_made_by_users = not inspect.isclass(item) or dataclasses.is_dataclass(item)
    call = _parameters(item) if is_made_by_users or item is autotune.GuidedSampler else ""
    parts = [f"### {item.__name__}", f"`{prefix or item.__module__}.{item.__name__}{call}`"]
    parts.append(inspect.getdoc(item))
    members = []
    for name, member in vars(item).items() if inspect.isclass(item) else ():
        member = getattr(member, "__func__", member)
        if name[0] != "_" and isinstance(member, property) and member.__doc__:
            members.append(f"- `.{name}`: {_line(member)}")
        elif name[0] != "_" and inspect.isfunction(member) and member.__doc__:
            members.append(
                f"- `.{name}{_parameters(member)}`: {_line(member)}".replace("(cls)", "()")
            )
    return "\n\n".join([*parts, "\n".join(members)]).strip()


def public_api():
    items = sorted((getattr(autotune, name) for name in autotune.__all__), key=inspect.isclass)
    entries = [_entry(item, "autotune") for item in items]
    return "\n\n".join(
        [*entries, _entry(autotune.testing.device_array, ""), _entry(loop.Progress, "")]
    )


def aten_operators():
    titles = {Kind.VIEW: "Views", Kind.FORMULA: "Fused into the nest that reads them"}
    titles |= {Kind.NEST: "With nests of their own", Kind.CONTRACTION: "That begin a region"}
    rows = []
    for kind, title in titles.items():
        names = {name.partition(".")[0] for name, row in ATEN.items() if row.kind is kind}
        rows.append((title, ", ".join(f"`{name}`" for name in sorted(names))))
    return _table(("Operators", "Names in ATen"), rows)


def extension_api():
    items = steps.Transformation, draft.Draft, Made, NewElement, knobs.Knob
    items += strategies.Strategy, strategies.Proposal, strategies.Outcome
    return "\n\n".join(_entry(item, "") for item in items)


def roles():
    return ", ".join(f"`{role}`" for role in Role)


def _nodes(classes):
    rows = (
        (f"`{c.__name__}({', '.join(f.name for f in dataclasses.fields(c) if f.init)})`", _line(c))
        for c in classes
    )
    return _table(("Node", "Meaning"), rows)


def expressions():
    return _nodes(typing.get_args(expr.Expr))


def statements():
    parts = nodes.Region, nodes.Routine, nodes.View, nodes.PartialResult
    parts += nodes.TiledProduct, nodes.Softmax, nodes.Axis, nodes.Tiling
    return _nodes((nodes.Program, nodes.Container, *typing.get_args(nodes.Statement), *parts))


def loop_modes():
    comments = re.findall(r"# (.*)\n +([A-Z_]+) = ", inspect.getsource(nodes.Mode))
    assert len(comments) == len(nodes.Mode), "each mode needs a comment of one line"
    return _table(("Mode", "How the iterations run"), ((f"`{n}`", text) for text, n in comments))


def dtypes():
    return ", ".join(f"`{name}`" for name in ELEMENT_TYPES)


def operators():
    kinds = {"b": "bool", "i": "signed", "u": "unsigned", "f": "float"}
    groups = {}
    for node, table in (("Op", OPERATORS), ("Check", CHECKS)):
        for name, row in table.items():
            results = ", ".join(word for k, word in kinds.items() if k in "".join(row.text))
            key = f"`{node}`", str(row.arity), results, "yes" * (row.identity is not None)
            groups.setdefault(key, []).append(f"`{name}`")
    rows = ((key[0], ", ".join(names), *key[1:]) for key, names in groups.items())
    return _table(("Node", "Operators", "Operands", "Result", "Can reduce"), rows)


def lowering_passes():
    return _table(("Pass", "Does"), ((f"`{p.__name__}`", _line(p)) for p in PASSES))


def transformations():
    kinds = [kind for kind in steps.Transformation.registry.values() if kind.is_built_in()]
    kinds.sort(key=lambda kind: (".gpu." in kind.__module__, kind.__name__))
    rows = (
        (f"[{k.__name__}](#{k.__name__.lower()})", inspect.getdoc(k).partition("\n\n")[0])
        for k in kinds
    )
    return "\n\n".join([_table(("Step", "Effect"), rows), *map(_transformation, kinds)])


def _transformation(kind):
    text = inspect.getdoc(kind)
    if kind is steps.KnobValues:  # it changes no loop
        return f"### {kind.__name__}\n\n`{kind.__name__}{_parameters(kind)}`\n\n{text}"
    if not (example := _EXAMPLE.search(text)):
        raise ValueError(f"end the docstring of {kind.__name__} with: Example on `KERNEL`: STEPS")
    function = getattr(example_kernels, example[1])
    *earlier, step = eval(f"[{example[2]}]", vars(steps).copy())
    before = prepare(function, example_kernels.arguments(function))[1].program
    for each in [steps.Normalization(), *earlier] if kind is not steps.Normalization else ():
        before = each.apply(before)
    after = step.apply(before)
    assert type(step) is kind and after != before, f"the example of {kind.__name__} shows nothing"
    made = step.made(before, after).elements
    roles = [f"`{new.name}` ({new.role})" for new in made if new.role != Role.OTHER]
    old, new = (
        textwrap.dedent(show(specialise(p, dict(p.sizes))).partition("\n")[2])
        for p in (before, after)
    )
    shown = " ".join(example[2].split())
    return (
        f"### {kind.__name__}\n\n`{kind.__name__}{_parameters(kind)}`\n\n{text[: example.start()]}\n\n"
        f"With `{shown}` on `{example[1]}`{', it makes ' * bool(roles)}{', '.join(roles)}:\n\n"
        f"```text\n# before\n{old}\n\n# after\n{new}\n```"
    )


def up_to_date(text):
    return _PART.sub(lambda part: f"{part[1]}\n{globals()[part[2]]()}\n\n{part[3]}", text)


if __name__ == "__main__":
    for page in FOLDER.glob("*.md"):
        page.write_text(up_to_date(page.read_text()))
