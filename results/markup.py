"""What the parts of the report share."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, TypeAlias

from autotune.results.records import sizes_text

# A row of the table of studies.
Row: TypeAlias = Mapping[Any, Any]


class Html(str):
    """Text that is escaped already."""


def problem_of(row: Row) -> str:
    sizes = sizes_text(dict(zip(row["size_names"], json.loads(row["sizes"]), strict=True)))
    return f"{row['kernel']} ({sizes})"


def title_of(row: Row) -> str:
    return problem_of(row) + f" [{row['experiment']}]" * bool(row["experiment"])


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        texts = (cell if isinstance(cell, Html) else escape(str(cell)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    return f"<table>{line(head, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def folded(summary: str, parts: Iterable[str], is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(summary)}</summary>{''.join(parts)}</details>"
