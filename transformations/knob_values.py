from __future__ import annotations

import json
from dataclasses import dataclass

from autotune.ir.errors import UsageError
from autotune.ir.nodes import Program
from autotune.ir.templates import Setting, Settings, settings_text, with_knobs
from autotune.transformations.base import Transformation, require


@dataclass(frozen=True)
class KnobValues(Transformation):
    """Set the knobs of a [hand-written kernel](templates.md). It applies to no other.

    `values` has the JSON text of each. `KnobValues.of({"BLOCK": 64})` makes the step from a dict, and
    knobs that it leaves out keep their defaults.
    """

    names: tuple[str, ...]
    values: tuple[str, ...]

    @staticmethod
    def of(knobs: Settings) -> KnobValues:
        return KnobValues(tuple(knobs), tuple(map(json.dumps, knobs.values())))

    @property
    def knobs(self) -> dict[str, Setting]:
        try:
            return dict(zip(self.names, map(json.loads, self.values), strict=True))
        except ValueError:
            raise UsageError("KnobValues needs the JSON text of one value for each name") from None

    def __str__(self) -> str:
        return f"KnobValues({settings_text(dict(zip(self.names, self.values, strict=False)))})"

    def apply(self, program: Program) -> Program:
        template = program.template
        require(template, "only a hand-written kernel has such knobs")
        assert template
        options, knobs = dict(template.options), dict(template.knobs)
        for name, value in self.knobs.items():
            require(value in options.get(name, ()), f"the template has no {name}={value}")
            knobs[name] = options[name][options[name].index(value)]
        return program if knobs == dict(template.knobs) else with_knobs(program, knobs)
