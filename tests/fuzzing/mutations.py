"""Switch off each legality check in turn, and see a test fail. It takes some minutes.

Run from the repository's root: python -m tests.fuzzing.mutations

This file is also the pytest plug-in that notes which tests reach each check, and disables one.
"""

import ast
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader
from pathlib import Path

FOLDERS = ("ir", "transformations")
TESTS = ["tests/ir", "tests/transformations", "tests/fuzzing/test_found.py"]
HELPERS = ("require", "require_between", "require_unused")


def checks_in(tree):
    """Each statement that refuses a schedule, outside the helpers that the others call."""
    inside = {n for f in ast.walk(tree) if getattr(f, "name", "") in HELPERS for n in ast.walk(f)}
    for node in ast.walk(tree):
        call = (
            node.exc
            if isinstance(node, ast.Raise)
            else node.value
            if isinstance(node, ast.Expr)
            else None
        )
        name = getattr(getattr(call, "func", None), "id", "")
        if (
            name in (*HELPERS, "IllegalScheduleError")
            and node not in inside
            and not getattr(node, "cause", None)
        ):
            yield node


def disable(file, line):
    plain = SourceFileLoader.get_code

    class Disabling(ast.NodeTransformer):
        def visit(self, node):
            is_check = isinstance(node, ast.Raise | ast.Expr) and node.lineno == line
            return ast.copy_location(ast.Pass(), node) if is_check else self.generic_visit(node)

    def get_code(loader, name):
        if not loader.path.endswith(f"/{file}"):
            return plain(loader, name)
        return compile(Disabling().visit(ast.parse(Path(file).read_text())), loader.path, "exec")

    SourceFileLoader.get_code = get_code


def trace(log):
    from autotune.ir.errors import IllegalScheduleError
    from autotune.transformations.schedule import _outcome

    def noting(error, *args):
        frame = sys._getframe(1)
        while frame.f_code.co_name in HELPERS:
            frame = frame.f_back
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        with open(log, "a") as file:
            print(
                json.dumps([os.path.relpath(frame.f_code.co_filename), frame.f_lineno, test]),
                file=file,
            )
        _outcome.cache_clear()
        Exception.__init__(error, *args)

    IllegalScheduleError.__init__ = noting


def run_tests(setting, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.fuzzing.mutations", *arguments]
    return subprocess.run(command, env=os.environ | setting, capture_output=True).returncode


def main():
    files = [file for folder in FOLDERS for file in sorted(Path(folder).rglob("*.py"))]
    checks = [
        (str(file), node) for file in files for node in checks_in(ast.parse(file.read_text()))
    ]
    with tempfile.NamedTemporaryFile("r") as log:
        assert run_tests({"TRACE_CHECKS": log.name}, "-n2", "-k", "not suite", *TESTS) == 0
        reached = [json.loads(line) for line in log]

    def verdict(check):
        file, node = check
        tests = {
            t for f, line, t in reached if f == file and node.lineno <= line <= node.end_lineno
        }
        if not tests:
            return "no test reaches it"
        failed = (
            run_tests({"DISABLE_CHECK": f"{file}:{node.lineno}"}, "-x", *sorted(tests)[:12]) == 1
        )
        return "" if failed else "no test misses it"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        survivors = [(c, v) for c, v in zip(checks, pool.map(verdict, checks), strict=True) if v]
    for (file, node), reason in survivors:
        print(f"{file}:{node.lineno}: {reason}: {ast.unparse(node)[-110:]}")
    print(f"{len(checks) - len(survivors)} of {len(checks)} checks are guarded by a test")
    return bool(survivors)


if __name__ == "__main__":
    sys.exit(main())
elif place := os.environ.get("DISABLE_CHECK"):
    disable(place.partition(":")[0], int(place.partition(":")[2]))
elif "TRACE_CHECKS" in os.environ:
    trace(os.environ["TRACE_CHECKS"])
