"""Parses one function of a C file, together with what it needs from the rest of the file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

from pycparser import c_ast, c_parser

from autotune.frontends.c.preprocessing import Declaration, needed_by
from autotune.ir.errors import UnsupportedError, UsageError, unknown
from autotune.ir.expr import Site

Node: TypeAlias = Any
STEPS = ("++", "--", "p++", "p--")


@dataclass(frozen=True)
class Unit:
    """The parsed function and what it needs. `sites` has the origin of each parsed line.

    `files` has the user's own source file and headers, with a digest of each as it was read.
    """

    name: str
    declarations: Sequence[Declaration]
    nodes: Sequence[Node]
    sites: Sequence[Site]
    files: Mapping[Path, str]
    # All that the user's files declare at the top level.
    own_names: Sequence[str]

    @property
    def function(self) -> Declaration:
        return next(d for d in self.declarations if d.is_function and d.names == [self.name])

    def site_of(self, node: Node) -> Site | None:
        return self.sites[node.coord.line - 1] if node.coord and node.coord.line else None


def walk(node: Node) -> Iterator[Node]:
    yield node
    for role, child in node.children():
        if role != "field":  # the name of a member is no variable
            yield from walk(child)


def identifiers(node: Node) -> set[str]:
    return {part.name for part in walk(node) if isinstance(part, c_ast.ID)}


def _chosen(declarations: Sequence[Declaration], name: str | None, path: Path) -> Declaration:
    functions = {
        d.names[0]: d for d in declarations if d.is_function and not d.is_system and d.names
    }
    if name is not None:
        if name not in functions:
            raise UsageError(f"{path}: {unknown('function', name, functions)}")
        return functions[name]
    own = {n: d for n, d in functions.items() if n != "main" and d.tokens[0].site.file == str(path)}
    called = {word for n, d in own.items() for word in d.words if word != n}
    candidates = [n for n, d in own.items() if d.has_scop] or [n for n in own if n not in called]
    if len(candidates) != 1:
        listed = f"one of {', '.join(candidates)}" if candidates else "but the file defines none"
        raise UsageError(f"name the function of {path} to use, {listed}")
    return own[candidates[0]]


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def parse(
    declarations: Sequence[Declaration], name: str | None, path: Path, files: Sequence[Path]
) -> Unit:
    function = _chosen(declarations, name, path)
    needed = needed_by(function, declarations)
    tokens = (token for declaration in needed for token in declaration.tokens)
    lines = [(site, [t.text for t in line]) for site, line in groupby(tokens, lambda t: t.site)]
    sites = [site for site, _ in lines]
    parser = c_parser.CParser()
    try:
        tree = parser.parse("\n".join(" ".join(words) for _, words in lines), "")
    except (c_parser.ParseError, AssertionError, AttributeError, ValueError) as error:
        place = re.match(r":(\d+)(?::\d+)?: *(.*)", str(error))
        # Some of pycparser's messages name no line, but its lexer knows how far it got.
        line = int(place[1]) if place else getattr(parser.clex, "_lineno", 1)
        site = sites[min(line, len(sites)) - 1]
        detail = place[2] if place else str(error).strip(": ")
        raise UnsupportedError(
            f"{site}: this is not standard C ({detail}). Mend it, or avoid the compiler's extension."
        ) from None
    own = sorted({name for d in declarations if not d.is_system for name in d.names})
    return Unit(function.names[0], needed, tree.ext, sites, {f: file_digest(f) for f in files}, own)
