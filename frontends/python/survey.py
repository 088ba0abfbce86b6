"""After a refusal, reads on through the function, so that one message lists all that is in the way."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from autotune.frontends.core.lessons import Varies
from autotune.frontends.core.syntax.control_flow import assigned
from autotune.frontends.core.values import Static, Value
from autotune.frontends.python.calls import PythonFrame, UnknownFunction
from autotune.ir.errors import UnsupportedError

# The value of whatever was refused. What fails only because of it is not reported.
_UNKNOWN = Static(object())


class _Findings:
    def __init__(self) -> None:
        self.refusals: list[str] = []
        self.unknowns = 0


class SurveyFrame(PythonFrame):
    @property
    def findings(self) -> _Findings:
        found: _Findings = self.builder.made_once.setdefault("findings", _Findings())
        return found

    def _survived(self, work: Callable[[], Any]) -> Any:
        findings, before, site = self.findings, self.findings.unknowns, self.builder.site
        try:
            return work()
        except UnsupportedError as refusal:
            is_own = findings.unknowns == before
            # A loop round it, or another way to lift a call of ours, may yet succeed.
            if self.is_ours or (is_own and isinstance(refusal, Varies)):
                raise
            if is_own or isinstance(refusal, UnknownFunction):
                findings.refusals.append(str(refusal))
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
            if findings.unknowns == before:
                raise
        self.builder.site = site
        findings.unknowns += 1
        return _UNKNOWN

    def value(self, node: ast.expr) -> Value:
        before = self.findings.unknowns
        value: Value = self._survived(lambda: super(SurveyFrame, self).value(node))
        self.findings.unknowns += value == _UNKNOWN
        return value if self.findings.unknowns == before else _UNKNOWN

    def variable(self, name: str) -> Value:
        value = super().variable(name)
        self.findings.unknowns += value == _UNKNOWN
        return value

    def attribute(self, owner: Value, name: str) -> Value:
        return owner if owner == _UNKNOWN else super().attribute(owner, name)

    def call(self, callee: Value, args: Sequence[Value], named: dict[str, Value]) -> Value:
        return callee if callee == _UNKNOWN else super().call(callee, args, named)

    def test(self, node: ast.expr) -> Any:
        before, test = self.findings.unknowns, super().test(node)
        if self.findings.unknowns != before:
            raise UnsupportedError
        return test

    def statement(self, node: ast.stmt, live: set[str]) -> None:
        if self._survived(lambda: super(SurveyFrame, self).statement(node, live)) is not _UNKNOWN:
            return
        blocks = [getattr(node, part, []) for part in ("body", "orelse", "finalbody")]
        for block in (
            [[], *filter(None, blocks), []] if not isinstance(node, ast.ClassDef) else [[]]
        ):
            self.variables.update(dict.fromkeys(assigned([node]), _UNKNOWN))
            if block and not any(
                isinstance(s, ast.Return | ast.Break | ast.Continue)
                for s in ast.walk(ast.Module(block, []))
            ):
                self.block(block, live)


def refusals_found(frame: SurveyFrame, parameters: dict[str, Value]) -> list[str]:
    with suppress(UnsupportedError):
        frame.run_function(parameters)
    return frame.findings.refusals
