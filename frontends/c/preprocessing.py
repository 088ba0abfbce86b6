"""Runs the real preprocessor on a C file, and splits the output into top-level declarations.

System headers hold much that only the compiler's own parser accepts, so only the declarations that
a function needs are ever parsed.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from autotune.ir.errors import UsageError
from autotune.ir.expr import Site

_DEADLINE_SECONDS = 60
_TOKEN = re.compile(
    r"""(?:L|u8?|U)?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\.?\d(?:[eEpP][+-]|[\w.])*|[\w$]+"""
    r"|\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||[-+*/%&|^<>=!]=|\S"
)
_MARKER = re.compile(r'# (\d+) "(.*)"([ \d]*)$')
_WITH_ARGUMENTS = ("__attribute__", "__attribute", "__asm__", "_Alignas", "__declspec")
_LAYOUT_WORDS = ("packed", "aligned")
_SPELLINGS = {
    **{f"__{w}{end}": w for w in ("restrict", "inline", "const", "signed") for end in ("", "__")},
    "__extension__": "",
}


class Token(NamedTuple):
    text: str
    site: Site


@dataclass
class Declaration:
    tokens: list[Token] = field(default_factory=list)
    is_system: bool = False
    is_function: bool = False
    has_scop: bool = False
    # Whether an attribute or a pragma may change the padding of its structs.
    has_own_layout: bool = False
    # The words of each of its OpenMP pragmas.
    openmp: list[list[str]] = field(default_factory=list)

    @cached_property
    def words(self) -> list[str]:
        return [token.text for token in self.tokens]

    @cached_property
    def names(self) -> list[str]:
        """The names that it defines, guessed from the tokens. A prototype defines nothing."""
        found, nesting, initialiser = [], "", False
        words = ["", "", *self.words, ""]
        for far, before, word, after in zip(words, words[1:], words[2:], words[3:], strict=False):
            if word in ("(", "[", "{"):
                nesting += word
            elif word in (")", "]", "}"):
                nesting = nesting[:-1]
            elif not nesting and word in ("=", ","):
                initialiser = word == "="
            elif word.isidentifier() and not initialiser and before != "struct":
                if self.is_function:
                    found += [word] * (not nesting and after == "(")
                elif nesting == "{":
                    found += [word] * ("enum" in self.words[:3] and before in ("{", ","))
                elif not nesting or (nesting, far, before) == ("(", "(", "*"):
                    found += [word] * (after in (";", ",", "[", "=", ")"))
        return found[:1] if self.is_function else found

    def tags(self, defined: bool) -> list[str]:
        """The structs that it mentions, or only those that it defines, as `struct name`."""
        triples = zip(self.words, self.words[1:], self.words[2:], strict=False)
        return [f"{a} {b}" for a, b, c in triples if a == "struct" and (c == "{" or not defined)]


def preprocess(
    compiler: Sequence[str], path: Path, defines: Mapping[str, object], folders: Iterable[Path]
) -> tuple[list[Declaration], list[Path]]:
    """The declarations, and the user's own files that were read, beginning with `path`."""
    text = expanded(compiler, path, defines, folders)
    markers = filter(None, map(_MARKER.match, text.split("\n")))
    entered = (Path(_file_of(m)) for m in markers if m[3].split() == ["1"])
    files = dict.fromkeys([path, *(file for file in entered if file.is_file())])
    return _declarations(_tokens(text)), list(files)


def _file_of(marker: re.Match[str]) -> str:
    return re.sub(r"\\(.)", r"\1", marker[2])


def expanded(
    compiler: Sequence[str], path: Path, defines: Mapping[str, object], folders: Iterable[Path]
) -> str:
    # Turn `assert` off: glibc's uses a compiler extension, and we emit our own checks.
    flags = ["-E", "-x", "c", "-DNDEBUG", *(f"-I{folder}" for folder in folders)]
    flags += [
        f"-D{name}" + ("" if value is None else f"={value}") for name, value in defines.items()
    ]
    try:
        done = subprocess.run(
            [*compiler, *flags, str(path)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_DEADLINE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UsageError(f"preprocessing {path} took over {_DEADLINE_SECONDS} s") from None
    if "null character" in done.stderr:
        raise UsageError(f"{path} holds null characters, as UTF-16 does: save it as UTF-8")
    if done.returncode:
        raise UsageError(
            f"cannot preprocess {path}; -I adds a folder of headers, and -D a macro:\n"
            f"{done.stderr.strip()[:2000]}"
        )
    return done.stdout


def _tokens(text: str) -> Iterator[tuple[Token, bool]]:
    """Yield each token, and whether it comes from a system header."""
    file, number, system_files = "", 0, set()
    for line in text.split("\n"):
        if marker := _MARKER.match(line):
            file, number = _file_of(marker), int(marker[1])
            # Flag 3 marks system code, even a macro in the user's file. Flag 1 marks a new file.
            system_files |= {file} if {"1", "3"} <= set(marker[3].split()) else set()
            continue
        site = Site(file, number, " ".join(line.split())[:120])
        number += 1
        if line.lstrip().startswith("#"):
            words = ["#" + " ".join(re.findall(r"\w+", line)[1:])]
        else:
            words = _TOKEN.findall(line.replace("\\U0000", "_U"))
        yield from ((Token(word, site), file in system_files) for word in words)


def _declarations(tokens: Iterator[tuple[Token, bool]]) -> list[Declaration]:
    found, current, depth, skipping = [], Declaration(), 0, None
    is_packing = False
    for token, is_system in tokens:
        word = _SPELLINGS.get(token.text, token.text)
        current.has_own_layout |= is_packing or (
            word.strip("_") in _LAYOUT_WORDS if skipping else word == "_Alignas"
        )
        if word in _WITH_ARGUMENTS:
            skipping = 0
        elif skipping is not None:
            skipping += (word == "(") - (word == ")")
            skipping = None if word == ")" and not skipping else skipping
        elif word.startswith("#"):
            pragma = word[1:].split()
            current.has_scop |= pragma[-1:] == ["scop"]
            current.openmp += [pragma] * (pragma[:1] == ["omp"])
            is_packing |= pragma[:1] == ["pack"] and not is_system
        elif word:
            if word == "{" and not depth and current.tokens:
                last = current.tokens[-1].text
                current.is_function = last == ")" and all(t.text != "=" for t in current.tokens)
            current.tokens.append(Token(word, token.site))
            depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
            if depth <= 0 and word == ("}" if current.is_function else ";"):
                current.is_system = is_system
                found.append(current)
                current, depth = Declaration(), 0
    if current.tokens:
        raise UsageError(
            f"{current.tokens[0].site}: this declaration never ends. Check its brackets."
        )
    return found


def needed_by(function: Declaration, declarations: Sequence[Declaration]) -> list[Declaration]:
    """Return the function and the types, constants and helpers that it uses, in file order."""
    owners: dict[str, Declaration] = {}
    for declaration in declarations:
        if not declaration.is_system or "typedef" in declaration.words[:2]:
            owners.update(dict.fromkeys(declaration.names, declaration))
            if not declaration.is_function:
                owners.update(dict.fromkeys(declaration.tags(defined=True), declaration))
    # A variable can be declared again after its definition, which has its first value.
    for declaration in declarations:
        if not declaration.is_system and not declaration.is_function and "=" in declaration.words:
            owners.update(dict.fromkeys(declaration.names, declaration))
    needed, pending = {id(function)}, [function]
    while pending:
        user = pending.pop()
        for word in (*user.words, *user.tags(defined=False)):
            if word in owners and id(owners[word]) not in needed:
                needed.add(id(owners[word]))
                pending.append(owners[word])
    return [declaration for declaration in declarations if id(declaration) in needed]
