"""Add code to a user's C file, and leave all of its own text as it is."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from autotune.frontends.c.preprocessing import expanded
from autotune.ir.errors import UnsupportedError
from autotune.kernels.c_source import CSource
from autotune.targets.toolchain import c_compiler

_NOT_CODE = re.compile(
    r"""/\*.*?\*/|//(?:\\\r?\n|[^\n])*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:\\\r?\n|[^\n])*)", re.MULTILINE)
_ONLY_PRAGMAS = re.compile(r"#\s*if.*\n(?:\s*#\s*pragma(?:\\\r?\n|.)*\n)+\s*#\s*endif")
# Macros are expanded in pragmas too.
_PRAGMA_WORDS = (
    "declare",
    "max",
    "notinbranch",
    "num_threads",
    "parallel",
    "reduction",
    "simd",
    "simdlen",
)
_QUOTING = """#define AUTOTUNE_QUOTED(...) #__VA_ARGS__
#define AUTOTUNE_EXPANDED(...) AUTOTUNE_QUOTED(__VA_ARGS__)"""


def text_of(path: Path) -> str:
    """Bytes that are not UTF-8 survive if the text is encoded with `surrogateescape` again."""
    return path.read_bytes().decode("utf-8-sig", "surrogateescape")


def _code_of(text: str) -> str:
    """The text with spaces in place of its comments and strings."""
    return _NOT_CODE.sub(_blanked, text)


def _blanked(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


def _after_brackets(code: str, start: int) -> int:
    depth = 0
    for bracket in re.compile(r"[()]").finditer(code, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.end()
    return len(code)


def with_first_statement(source: CSource, statement: str) -> str:
    """The file, with the statement at the start of the function but after its first assertions."""
    text, function = text_of(Path(source.file)), source.unit.function
    code, brace = _code_of(text), function.tokens[function.words.index("{")].site
    for name in re.finditer(rf"\b{re.escape(source.name)}\s*\(", code):
        body = re.compile(r"[^;{}]*\{").match(code, _after_brackets(code, name.start()))
        if body and 1 + code.count("\n", 0, body.end()) == brace.line and _is_own(source):
            place = body.end()
            while check := re.compile(r"\s*assert\s*\(").match(code, place):
                place = code.index(";", _after_brackets(code, check.start())) + 1
            return f"{text[:place]} {statement}{text[place:]}"
    raise UnsupportedError(
        f"{brace}: `{source.name}` is not written out in {source.file}. "
        "Name the file that has its head and body, outside any macro."
    )


def _is_own(source: CSource) -> bool:
    return source.unit.function.tokens[-1].site.file == str(next(iter(source.unit.files)))


def _macros(source: CSource) -> tuple[set[str], set[str]]:
    """The macros that the user defines, and the others on which the function may depend."""
    defined, tested = {re.split(r"[=(]", name)[0] for name in source.macros}, set()
    spans = [(d.tokens[0].site, d.tokens[-1].site.line) for d in source.unit.declarations]
    for file in filter(Path.exists, source.unit.files):
        code = _ONLY_PRAGMAS.sub(_blanked, _code_of(text_of(file)))
        for found in _DIRECTIVE.finditer(code):
            names, line = (
                re.findall(r"\b[A-Za-z_]\w*", found[2]),
                1 + code.count("\n", 0, found.start()),
            )
            defined |= set(names[: found[1] == "define"])
            if found[1] in ("if", "ifdef", "ifndef", "elif"):
                # The compiler's own macros differ from build to build, and mostly guard other code.
                is_inside = any(Path(s.file) == file and s.line <= line <= end for s, end in spans)
                tested |= {n for n in names if is_inside or (n[0] != "_" and n != "NDEBUG")}
    return defined, tested - {"defined", "__has_include", "__has_attribute", "__has_builtin"}


def default_macros(source: CSource) -> list[str]:
    """Lines that define what was given with -D, unless the build does."""
    lines = []
    for macro, value in source.macros.items():
        head, _, body = (macro if value is None else f"{macro}={value}").partition("=")
        body = body.partition("\n")[0] if "=" in macro or value is not None else "1"
        lines += [f"#ifndef {head.partition('(')[0]}", f"#define {head} {body}", "#endif"]
    return lines


def same_macros(source: CSource) -> tuple[list[str], list[str]]:
    """Lines for the file's start and end. They define whether its macros are as it was lifted with."""
    listed = f"AUTOTUNE_EXPANDED({' ; '.join(sorted(set.union(*_macros(source))))})"
    with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
        probe = Path(folder, "probe.c")
        marked = f"autotune_probe {listed}"
        text = f"{_QUOTING}\n{marked}\n{text_of(Path(source.file))}\n\n{marked}\n"
        probe.write_text(text, "utf-8", "surrogateescape")
        output = expanded(c_compiler().command, probe, source.macros, source.folders)
    # A system header's macro leaves line markers around its expansion.
    code = re.sub(r"(?m)^# \d.*", "", output)
    first, last = re.findall(r'autotune_probe\s*("(?:\\.|[^"\\])*")', code)
    same = f"!__builtin_strcmp(autotune_first, {first}) && !__builtin_strcmp(autotune_last, {last})"
    return [_QUOTING, f"static const char autotune_first[] = {listed};"], [
        f"static const char autotune_last[] = {listed};",
        f"#define AUTOTUNE_APPLIES ({same})",
    ]


def apart_from(source: CSource) -> list[str]:
    """Lines after which neither the user's macros nor the user's names affect any code."""
    names = (name for name in source.unit.own_names if name not in (source.name, *_PRAGMA_WORDS))
    return [
        *(f"#undef {name}" for name in sorted(_macros(source)[0]) if name[0] != "_"),
        *(f"#define {name} autotune_other_{name}" for name in [source.name, *names]),
    ]
