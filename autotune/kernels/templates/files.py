"""Read a hand-written file: its text with the user's own headers in it, and one function's head."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from autotune.ir.errors import UnsupportedError, UsageError, unknown

_COMMENTS = r"//[^\n]*|/\*.*?\*/"
_LITERALS = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*\'"""
_INCLUDE = re.compile(
    rf"""^[ \t]*#[ \t]*include[ \t]*(?P<mark>["<])(?P<name>[^">\n]+)[">]|{_COMMENTS}|{_LITERALS}""",
    re.MULTILINE | re.DOTALL,
)
_ONCE = re.compile(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b")
_TYPE_WORDS = {
    "void",
    "bool",
    "char",
    "short",
    "int",
    "long",
    "float",
    "double",
    "unsigned",
    "const",
}
_NOT_FUNCTIONS = {"if", "for", "while", "switch", "__launch_bounds__", "__attribute__"}
_MOST_BYTES = 16 << 20


class Head(NamedTuple):
    """What stands `before` a function's name, and each parameter's name and text."""

    before: str
    declarations: tuple[tuple[str, str], ...]


class _Inliner:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders, self.numbers, self.nbytes = folders, dict[Path, int](), 0

    def text(self, file: Path, open_files: tuple[Path, ...] = ()) -> str:
        try:
            text = file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise UsageError(f"cannot read {file}: {error.strerror}") from None
        if "\0" in text:
            raise UsageError(f"{file} is not UTF-8 text: save it as UTF-8")
        self.nbytes += len(text)
        if self.nbytes > _MOST_BYTES:
            raise UsageError(f"{file} and its headers pass the limit of {_MOST_BYTES >> 20} MiB")
        name = json.dumps(file.name, ensure_ascii=False)

        def included(found: re.Match[str]) -> str:
            folders = [*[file.parent] * (found["mark"] == '"'), *self.folders]
            paths = (folder / found["name"] for folder in folders if found["name"])
            if not (header := next((p.resolve() for p in paths if p.is_file()), None)):
                return found[0]
            # A header that includes itself has a guard, which would leave nothing of it.
            if header in (*open_files, file):
                return ""
            line = text.count("\n", 0, found.start()) + 1
            return f"{self.text(header, (*open_files, file))}\n#line {line} {name}\n"

        text, count = _ONCE.subn("", text)
        whole = f"#line 1 {name}\n{_INCLUDE.sub(included, text)}"
        if not count:
            return whole
        guard = f"AUTOTUNE_ONCE_{self.numbers.setdefault(file, len(self.numbers))}"
        return f"#ifndef {guard}\n#define {guard}\n{whole}\n#endif"


def with_headers(file: Path, folders: Sequence[Path]) -> str:
    """One text, since the machine that compiles it may have none of the user's files."""
    return _Inliner(folders).text(file.resolve())


def bare(source: str) -> str:
    """Without comments, literals and the preprocessor's lines."""
    source = re.sub(rf"(?s){_COMMENTS}|{_LITERALS}", " ", source.replace("\\\n", " "))
    return re.sub(r"(?m)^[ \t]*#.*", "", source)


def _parts(text: str, start: int) -> tuple[list[str], int]:
    """What the commas separate within the brackets that open at `start`, and where those end."""
    parts, depth = [], 0
    for mark in re.compile(r"[][()<>,;{}]").finditer(text, start):
        if mark[0] in ";{}":
            break
        depth += (mark[0] in "([<") - (mark[0] in ")]>")
        if not depth or (depth == 1 and mark[0] == ","):
            parts.append(" ".join(text[start + 1 : mark.start()].split()))
            start = mark.start()
        if not depth:
            return parts, mark.end()
    return [], 0


def _definitions(text: str) -> Iterator[tuple[str, str, list[str]]]:
    for found in re.finditer(r"\b([A-Za-z_]\w*)\s*\(", text):
        parts, end = _parts(text, found.end() - 1)
        if end and found[1] not in _NOT_FUNCTIONS and re.compile(r"\s*\{").match(text, end):
            start = max(text.rfind(mark, 0, found.start()) for mark in ";{}") + 1
            yield found[1], text[start : found.start()], parts


def head_of(source: str, function: str, file: Path) -> Head:
    definitions = {name: rest for name, *rest in reversed(list(_definitions(bare(source))))}
    if function not in definitions:
        raise UsageError(f"{file}: {unknown('function', function, sorted(definitions))}")
    before, parts = definitions[function]
    declarations = []
    for position, text in enumerate(part for part in parts if part not in ("", "void")):
        if "..." in text or re.search(r"\*[\w\s]*\*|&", re.sub(r"\[.*", "", text)):
            raise UnsupportedError(
                f"{file}: `{function}` takes `{text}`, which no array or number can be passed for. "
                "Wrap it in a function that takes flat arrays."
            )
        words = re.findall(r"[A-Za-z_]\w*", re.sub(r"[\[=].*", "", text))
        is_named = len(words) > 1 and words[-1] not in _TYPE_WORDS
        declarations.append((words[-1] if is_named else f"argument{position + 1}", text))
    if len(dict(declarations)) < len(declarations):
        raise UnsupportedError(
            f"{file}: the parameters of `{function}` depend on #if. Let a typedef depend on it."
        )
    return Head(str(before), tuple(declarations))
