"""The space of a hand-written kernel: its own knobs, as far as its rules allow them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from autotune.ir.errors import IllegalScheduleError, UsageError
from autotune.ir.templates import Setting, Settings, Template, nearest_allowed
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Option
from autotune.transformations import KnobValues

_TRIES, _TRIES_FOR_THE_DEFAULT = 300, 100_000


def _by_option(values: Sequence[Setting]) -> dict[Option, Setting]:
    """Whole numbers are sizes, which a search takes in order. Anything else is a choice."""
    if all(type(value) is int for value in values):
        return {int(value): value for value in sorted(values)}
    is_mixed = len(set(map(type, values))) > 1
    return {str(v) if is_mixed or isinstance(v, float) else v: v for v in values}


def template_knobs(draft: Draft, template: Template) -> None:
    """Values that the rules refuse give way to the nearest that they allow, so no trial is wasted."""
    rules, defaults = template.rules, dict(template.knobs)
    assert rules
    meanings = {name: _by_option(values) for name, values in template.options}
    options = {name: {v: o for o, v in meaning.items()} for name, meaning in meanings.items()}
    wanted, usual, offered = {}, {}, {}
    for name, meaning in meanings.items():
        chosen = draft.choose(name, meaning, options[name][defaults[name]])
        knob = draft.offered.get(name)
        wanted[name], usual[name] = meaning[chosen], meaning[knob.default if knob else chosen]
        offered[name] = [meaning[option] for option in (knob.options if knob else [chosen])]

    def allows(knobs: Settings) -> bool:
        with suppress(IllegalScheduleError):
            rules.launch_for(knobs, draft.program)
            return True
        return False

    if (found := nearest_allowed(wanted, offered, allows, _TRIES)) is None:
        if (found := nearest_allowed(usual, offered, allows, _TRIES_FOR_THE_DEFAULT)) is None:
            raise UsageError("`only` leaves no knobs that the template's `where` allows")
        # Allowed values are rare here, so go from the default towards the wanted, as far as can be.
        for name in 2 * list(wanted):
            nearer: Settings = {**found, name: wanted[name]}
            found = nearer if allows(nearer) else found
    draft.knobs.update({name: options[name][found[name]] for name in draft.knobs})
    # Unlike `add`, this keeps a step that changes nothing: a record must name its knobs.
    step = KnobValues.of(found)
    draft.program, draft.steps = step.apply(draft.program), (step,)
