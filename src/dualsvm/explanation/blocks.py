"""A document as a list of blocks, so that one wording serves the terminal, the notebook and the report.

A plain string is a paragraph. Blocks hold text only; all of it is escaped on its way into HTML.
"""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from rich.cells import cell_len

from dualsvm.plot.shorten import plain

WIDTH = 100


class Heading(NamedTuple):
    text: str


class Code(NamedTuple):
    text: str


class Verdict(NamedTuple):
    text: str
    good: bool | None


class Table(NamedTuple):
    """`align` has "<" or ">" for each column. A header of empty strings is left out."""

    align: str
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]


Block: TypeAlias = str | Heading | Code | Verdict | Table


class Document:
    """Prints as text, and renders in a notebook."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return f"<div>{as_html(self.blocks())}</div>"


def number(x: float, sign: str = "") -> str:
    """Four digits, or all those before the point.

    >>> number(0.123456), number(123456.7), number(-0.0), number(2, "+"), number(float("nan"))
    ('0.1235', '123,457', '0', '+2', '-')
    """
    return "-" if np.isnan(x) else format(x + 0.0, sign + (",.0f" if 1e3 <= abs(x) < 1e12 else ".4g"))


def cell(value: Any) -> str:
    """A value as a table shows it. Pass a label or a row's number as text, so that it is not rounded."""
    if isinstance(value, str):
        return plain(value, 200)
    return "-" if value is None else f"{value:,}" if isinstance(value, int | np.integer) else number(value)


def as_text(blocks: Iterable[Block]) -> str:
    """For a terminal.

    >>> print(as_text([Heading("Rows"), Table("<>", ["name", "n"], [["a", 1200]])]))
    Rows
    ----
      name      n
      a     1,200
    """
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"{block.text}\n{'-' * min(WIDTH, cell_len(block.text))}\n")
        elif isinstance(block, Code):
            parts.append(textwrap.indent(block.text, "  ") + "\n\n")
        elif isinstance(block, Table):
            parts.append(_table_text(block) + "\n\n")
        else:
            parts.append(textwrap.fill(getattr(block, "text", str(block)), WIDTH, break_on_hyphens=False) + "\n\n")
    return "".join(parts).rstrip()


def _table_text(table: Table) -> str:
    rows = [list(map(cell, row)) for row in ([table.header, *table.rows] if any(table.header) else table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows)]

    def padded(text: str, width: int, align: str) -> str:
        return format(text, f"{align}{width + len(text) - cell_len(text)}")  # A Chinese character takes two cells.

    return "\n".join("  " + "  ".join(map(padded, row, widths, table.align)).rstrip() for row in rows)


def as_html(blocks: Iterable[Block]) -> str:
    """For a notebook or a page.

    >>> as_html(["<b>x</b>"])
    '<p>&lt;b&gt;x&lt;/b&gt;</p>'
    """
    return "\n".join(map(_html, blocks))


def _html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Verdict):
        kind = {True: "good", False: "bad", None: "open"}[block.good]
        return f'<p class="verdict {kind}"><strong>{escape(block.text)}</strong></p>'
    if not isinstance(block, Table):
        tag = "h3" if isinstance(block, Heading) else "pre"
        return f"<{tag}>{escape(block.text)}</{tag}>"

    def row(values: Sequence[Any], tag: str) -> str:
        sides = ["left" if align == "<" else "right" for align in block.align]
        cells = (f'<{tag} style="text-align:{side}">{escape(cell(x))}</{tag}>' for x, side in zip(values, sides))
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{row(block.header, 'th')}</thead>" if any(block.header) else ""
    body = "\n".join(row(values, "td") for values in block.rows)
    style = "overflow-x:auto"
    if len(block.align) > 4:  # Better to scroll than to squeeze.
        style += ";white-space:nowrap"
    return f'<div class="table" style="{style}"><table>{head}<tbody>{body}</tbody></table></div>'
