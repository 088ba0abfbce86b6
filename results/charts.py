"""Small charts as SVG text, with no script in them. Labels are escaped."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape

Point = tuple[float, float]
_COLOURS = ("#2563eb", "#d97706", "#059669", "#dc2626", "#7c3aed", "#64748b")
_MOST_NAMES = 16
_GRID = 'stroke="#e2e8f0"'


def _svg(width: int, height: int, title: str, parts: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'role="img" font-family="sans-serif" font-size="12"><title>{escape(title)}</title>'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>\n'
    )


def _text(x: float, y: float, text: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{escape(text)}</text>'


def _line(start: Point, end: Point, style: str) -> str:
    return f'<path d="M{start[0]:.1f} {start[1]:.1f}L{end[0]:.1f} {end[1]:.1f}" {style}/>'


def _colour(number: int) -> str:
    """After the first few, hues that go round by the golden angle, and so never repeat."""
    if number < len(_COLOURS):
        return _COLOURS[number]
    return f"hsl({number * 137.508 % 360:.0f} 70% {28 + 14 * (number % 3)}%)"


def _marker(number: int, x: float, y: float, name: str) -> str:
    """Shapes tell apart what colours alone would not."""
    outline = (
        "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
        "m-3.2-3.2h6.4v6.4h-6.4z",
        "m0-4.5l4.2 7.5h-8.4z",
        "m0-4.7l4.7 4.7-4.7 4.7-4.7-4.7z",
    )[number // len(_COLOURS) % 4]
    return (
        f'<path d="M{x:.1f} {y:.1f}{outline}" fill="{_colour(number)}" opacity=".75">'
        f"{f'<title>{escape(name)}</title>' * bool(name)}</path>"
    )


def _axis(
    values: Sequence[float], start: float, end: float, log: bool
) -> tuple[Callable[[float], float], list[float]]:
    """Return a function from values to pixel positions, and the values of the ticks."""
    low, high = min(values), max(values)
    if log:
        low, high = low / 1.15, high * 1.15
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        steps = (
            (1,)
            if high > 500 * low
            else (1, 2, 5)
            if high > 5 * low
            else (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
        )
        ticks = [step * 10.0**decade for decade in decades for step in steps]
    else:
        low, high = min(low, 0), max(high, 1e-9)
        unit = 10.0 ** math.floor(math.log10(high))
        ticks = [n * (unit if high > 3 * unit else unit / 2) for n in range(11)]
    warp = math.log if log else float

    def place(value: float) -> float:
        return start + (end - start) * (warp(value) - warp(low)) / (warp(high) - warp(low))

    return place, [tick for tick in ticks if low <= tick <= high]


def bars(
    rows: Sequence[tuple[str, float, float, float]], title: str, log: bool = True, width: int = 720
) -> str:
    """Each row is a label, a value, and the two ends of its uncertainty. Log bars start at 1."""
    left, height, origin = 230, 22 * len(rows) + 44, float(log)
    x, ticks = _axis([origin, *(v for row in rows for v in row[1:])], left, width - 60, log)

    def parts() -> Iterator[str]:
        for tick in ticks:
            yield _line((x(tick), 4), (x(tick), height - 38), _GRID) + _text(
                x(tick), height - 24, f"{tick:g}"
            )
        for number, (label, value, low, high) in enumerate(rows):
            y, (start, end) = 22 * number + 16, sorted((x(origin), x(value)))
            colour = _COLOURS[0 if value >= origin else 3]
            yield _text(left - 8, y + 4, label if len(label) < 36 else f"{label[:34]}…", "end")
            yield f'<rect x="{start:.1f}" y="{y - 7}" width="{end - start:.1f}" height="14" fill="{colour}"/>'
            yield _line((x(low), y), (x(high), y), 'stroke="black"')
            yield _text(max(end, x(high)) + 5, y + 4, f"{value:.3g}{'x' * log}", "start")
        yield _text((left + width - 60) / 2, height - 6, title)

    return _svg(width, height, title, parts())


def plot(
    lines: Mapping[str, Sequence[Point]],
    dots: Mapping[str, Sequence[Point]],
    across: str,
    up: str,
    log_across: bool = False,
    width: int = 480,
    bands: Mapping[str, Sequence[Point]] | None = None,
) -> str:
    """Named lines and groups of dots over a logarithmic vertical axis. `bands` outline areas round lines."""
    areas, height = bands or {}, 280
    points = [p for each in (lines, dots, areas) for series in each.values() for p in series]

    def path(series: Sequence[Point]) -> str:
        return " ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in series)

    x, x_ticks = _axis([p[0] for p in points], 58, width - 130, log_across)
    y, y_ticks = _axis([p[1] for p in points], height - 40, 10, log=True)

    def parts() -> Iterator[str]:
        for tick in x_ticks:
            yield _line((x(tick), 10), (x(tick), height - 40), _GRID) + _text(
                x(tick), height - 25, f"{tick:g}"
            )
        for tick in y_ticks:
            yield _line((58, y(tick)), (width - 130, y(tick)), _GRID) + _text(
                53, y(tick) + 4, f"{tick:g}", "end"
            )
        for number, (name, series) in enumerate([*lines.items(), *dots.items()]):
            colour, is_line = _colour(number), number < len(lines)
            if is_line and name in areas:
                yield f'<polygon points="{path(areas[name])}" fill="{colour}" opacity=".15"/>'
            if is_line:
                yield f'<polyline points="{path(series)}" fill="none" stroke="{colour}" stroke-width="2"/>'
            for a, b in () if is_line else series:
                yield _marker(number, x(a), y(b), name * (len(dots) > 1))
            if number < _MOST_NAMES:
                row = 20 + 15 * number
                yield (
                    _line(
                        (width - 124, row - 4),
                        (width - 114, row - 4),
                        f'stroke="{colour}" stroke-width="2"',
                    )
                    if is_line
                    else _marker(number, width - 119, row - 4, "")
                )
                yield _text(width - 110, row, name if len(name) < 18 else f"{name[:16]}…", "start")
        if (unnamed := len(lines) + len(dots) - _MOST_NAMES) > 0:
            yield _text(width - 110, 20 + 15 * _MOST_NAMES, f"and {unnamed} more", "start")
        yield _text((width - 72) / 2, height - 6, across)
        yield _text(-(height - 30) / 2, 13, up, extra='transform="rotate(-90)"')

    return _svg(width, height, f"{up} against {across}", parts())
