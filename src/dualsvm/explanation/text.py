"""A document as a list of blocks, so that one wording serves the terminal, the notebook and the report.

A plain string is a paragraph. Blocks hold text only; all of it is escaped on its way into HTML.
"""

import io
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from dualsvm.tables.evaluation import figure
from dualsvm.tables.messages import count, quote

WIDTH = 100  # Characters in a line of text.
UNFOLDED = 8  # Rows of a long table that a page shows at first.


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


class Folded(NamedTuple):
    """Blocks that a page hides until their title is clicked."""

    title: str
    blocks: Sequence[Any]


Block: TypeAlias = str | Heading | Code | Verdict | Table | Folded


def folded(table: Table, noun: str, plural: str = "") -> list[Block]:
    """A long table as its first rows, and the rest behind a click."""
    if len(table.rows) <= UNFOLDED + 2:
        return [table]
    rest = table._replace(rows=table.rows[UNFOLDED:])
    title = count(len(rest.rows), f"more {noun}", plural and f"more {plural}")
    return [table._replace(rows=table.rows[:UNFOLDED]), Folded(title, [rest])]


class Document:
    """Prints as text, and renders in a notebook."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return f"<div>{as_html(self.blocks())}</div>"


def plain(text: Any, most: int = 40) -> str:
    """A user's name or label as one short line.

    >>> print(plain("two\\nlines"), plain("a" * 50, 8))
    two\\nlines aaaaa...
    """
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
    return text if len(text) <= most else text[: most - 3] + "..."


def quoted(label: object) -> str:
    """A label in a sentence. A number needs no quotes."""
    return quote(label) if isinstance(label, str) else plain(label)


def number(x: float, sign: str = "") -> str:
    """Four digits, or all those before the point.

    >>> number(0.123456), number(123456.7), number(-0.0), number(2, "+"), number(float("nan"))
    ('0.1235', '123,457', '0', '+2', '-')
    """
    return "-" if np.isnan(x) else format(x + 0.0, sign + (",.0f" if 1e3 <= abs(x) < 1e12 else ".4g"))


def amount(x: float) -> str:
    """A value in the user's units: six digits, or all those before the point."""
    return figure(x, ",.6g")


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
    grid = rich.table.Table.grid(padding=(0, 0, 0, 2), collapse_padding=False, pad_edge=True)
    for align in table.align:
        grid.add_column(justify="left" if align == "<" else "right")
    for row in [table.header, *table.rows] if any(table.header) else table.rows:
        grid.add_row(*(Text(cell(value)) for value in row))
    Console(file=(out := io.StringIO()), width=10_000, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def as_html(blocks: Iterable[Block]) -> str:
    """For a notebook or a page.

    >>> as_html(["<b>x</b>"])
    '<p>&lt;b&gt;x&lt;/b&gt;</p>'
    """
    return "\n".join(map(_html, blocks))


def _html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Folded):
        return f"<details><summary>{escape(block.title)}</summary>{as_html(block.blocks)}</details>"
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
