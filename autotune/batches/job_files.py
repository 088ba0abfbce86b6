"""Jobs from a TOML file. All of it is checked before any work starts."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from autotune.ir.errors import AutotuneError, UsageError, unknown
from autotune.kernels.loading import KernelFile
from autotune.search.jobs import Job, require_seconds

_TOP_KEYS = ("timeout", "defaults", "job")
_SETTINGS = (
    "device",
    "emulate",
    "objective",
    "trials",
    "timeout",
    "patience",
    "sampler",
    "seed",
    "blas",
    "only",
    "experiment",
    "devices",
    "energy",
)
_KEYS = ("kernel", "sizes", "inputs", "defines", "include_dirs", "allow_tf32", "target", *_SETTINGS)
_MOST_PROBLEMS = 20


def read_jobs(path: Path) -> tuple[list[Job], float | None]:
    """Return the jobs, and the timeout of the whole batch in seconds."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    reader = _Reader(path, text)
    jobs = reader.jobs(document)
    if problems := list(dict.fromkeys(reader.problems)):
        more = [f"and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
        raise UsageError("\n".join(problems[:_MOST_PROBLEMS] + more))
    return jobs, document.get("timeout")


def _listed(value: Any, kind: type, what: str) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, kind) for item in items):
        raise UsageError(f"{what}, or a list of them, not {value!r:.60}")
    return items


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.lines = text.split("\n")
        self.problems: list[str] = []
        self.files: dict[object, KernelFile] = {}

    def lines_like(self, pattern: str) -> list[int]:
        return [n for n, line in enumerate(self.lines, start=1) if re.match(rf"\s*{pattern}", line)]

    def complain(self, problem: object, start: int = 1, key: str = "", table: str = "") -> None:
        named = (
            n for n in self.lines_like(rf"\[*\s*{re.escape(key)}\s*[=\]]") if key and n >= start
        )
        self.problems.append(
            f"{self.path}:{next(named, start)}: {table}{': ' * bool(table)}{problem}"
        )

    def is_known(
        self, table: Mapping[str, Any], keys: tuple[str, ...], start: int, name: str
    ) -> bool:
        for key in (strays := [key for key in table if key not in keys]):
            self.complain(unknown("key", key, keys), start, key, name)
        return not strays

    def jobs(self, document: dict[str, Any]) -> list[Job]:
        self.is_known(document, _TOP_KEYS, 1, "")
        try:
            if "timeout" in document:
                require_seconds("timeout", document["timeout"])
        except UsageError as error:
            self.complain(error, key="timeout")
        defaults, tables = document.get("defaults", {}), document.get("job")
        if not isinstance(defaults, dict):
            self.complain("write the defaults as one table, [defaults]", key="defaults")
            return []
        if (
            not tables
            or not isinstance(tables, list)
            or not all(isinstance(t, dict) for t in tables)
        ):
            self.complain("each job needs a table of its own, [[job]]", key="job")
            return []
        self.is_known(defaults, _KEYS, (*self.lines_like(r"\[\s*defaults"), 1)[0], "defaults")
        starts = self.lines_like(r"\[\[\s*job\s*\]\]") + [1] * len(tables)
        found: list[Job] = []
        for number, (table, start) in enumerate(zip(tables, starts, strict=False), start=1):
            try:
                if self.is_known(table, _KEYS, start, f"job {number}"):
                    found += self.expanded(defaults | table)
            except AutotuneError as error:
                self.complain(error, start, table=f"job {number}")
        return found

    def expanded(self, table: Mapping[str, Any]) -> Iterator[Job]:
        file = self.kernel_file(table)
        sizes = _listed(table.get("sizes", {}), dict, "`sizes` must be a table such as { N = 512 }")
        targets = (
            _listed(table["target"], str, "`target` must be text") if "target" in table else [None]
        )
        if not sizes or not targets:
            raise UsageError("`sizes` and `target` must not be empty lists")
        for size, target in product(sizes, targets):
            for name, value in size.items():
                if type(value) not in (int, float):
                    raise UsageError(f"the size `{name}` must be a number, not {value!r:.40}")
            # 1e6 is a float in TOML, and means a million elements.
            size = {
                n: int(v) if abs(v) >= 1000 and float(v).is_integer() else v
                for n, v in size.items()
            }
            file.check(size)
            label = " ".join([file.name, *(f"{n}={v}" for n, v in size.items())])
            label += f" [{table['experiment']}]" if table.get("experiment") else ""
            settings = {key: table[key] for key in _SETTINGS if key in table}
            yield Job(
                file.kernel if file.model is None else file.model,
                partial(file.arguments, size),
                name=label,
                target=target,
                **settings,
            )

    def kernel_file(self, table: Mapping[str, Any]) -> KernelFile:
        for key in ("kernel", "inputs"):
            if (key in table or key == "kernel") and not isinstance(table.get(key), str):
                raise UsageError(f'`{key}` must be given as "FILE" or "FILE:FUNC"')
        defines = table.get("defines", [])
        if isinstance(defines, dict):
            defines = [f"{n}={int(v) if isinstance(v, bool) else v}" for n, v in defines.items()]
        folders = _listed(table.get("include_dirs", []), str, "`include_dirs` must be a folder")

        if not isinstance(allow_tf32 := table.get("allow_tf32", False), bool):
            raise UsageError(f"`allow_tf32` must be true or false, not {allow_tf32!r:.40}")

        def beside(name: str) -> str:
            return str(self.path.parent / os.path.expanduser(name))

        file = KernelFile(
            beside(table["kernel"]),
            beside(table["inputs"]) if "inputs" in table else None,
            tuple(_listed(defines, str, "`defines` must be NAME=VALUE")),
            tuple(map(beside, folders)),
            allow_tf32,
        )
        return self.files.setdefault(file, file)
