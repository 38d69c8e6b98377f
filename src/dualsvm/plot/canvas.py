"""What every figure shares: the axes, the colours, and a user's text kept as text."""

import functools
from collections.abc import Sequence
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from dualsvm.explanation.fitted import sample
from dualsvm.explanation.text import plain
from dualsvm.rows import Index, Matrix, Vector

# Okabe and Ito's palette, which colour-blind readers can tell apart. Each class has its own shape as well.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#7F7F7F")
SHAPES = ("o", "^", "s", "D", "v", "P", "<", "X", ">", "p")
ROLE_COLOURS = ("#7F7F7F", "#009E73", "#CC79A7", "#D55E00")  # Not those of the first two classes.
ALPHA = "\N{GREEK SMALL LETTER ALPHA}"
INK = "#222222"
SIZE = (5.4, 4.3)  # Inches.
MOST_POINTS = 1500  # More only hide each other.
MOST_KEYS = 12  # Classes in a legend.
MOST_NAMES = 60  # Classes that are named on the plot instead.
LONG_NUMBER = 1e4  # From here, ticks read 250k or 1.5M, so that they do not run into each other.


class Display(SimpleNamespace):
    """What a function drew: `ax_`, `figure_`, and its artists under names that end in an underscore.

    >>> from matplotlib.figure import Figure
    >>> from dualsvm import plot
    >>> drawn = plot.data([[0, 0], [1, 1]], ["a", "b"], ax=Figure().subplots())
    >>> drawn, len(drawn.points_)
    (<Display: ax_, figure_, points_>, 2)
    """

    def __init__(self, ax: Any, **artists: Any) -> None:
        super().__init__(ax_=ax, figure_=np.ravel(ax)[0].figure, **artists)

    def __repr__(self) -> str:
        return f"<Display: {', '.join(vars(self))}>"


def require(*packages: str) -> None:
    """Say what to install, unless it is there."""
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ImportError(f'Figures and reports need {" and ".join(missing)}. Run: pip install "dualsvm[plot]"')


def axes(ax: Any, rows: int = 1, columns: int = 1, size: tuple[float, float] = SIZE) -> Any:
    """The user's axes, or new ones."""
    if ax is not None:
        return ax
    require("matplotlib")
    import matplotlib.pyplot as plt

    return plt.subplots(rows, columns, figsize=(size[0] * columns, size[1] * rows), layout="constrained")[1]


def colour(code: int, shades: Sequence[str] = COLOURS) -> str:
    return shades[code % len(shades)]


def palette(pair: tuple[int, int] | None) -> Sequence[str]:
    """The colours, by class. They repeat, so a pair that would share one gets another for its second class."""
    if pair is None or colour(pair[0]) != colour(pair[1]):
        return COLOURS
    return [colour(code + (code == max(pair))) for code in range(max(pair) + 1)]


def literal(*texts: str) -> dict[str, Any]:
    """Text properties under which `$a$` is not a formula, and every script that a font here covers is drawn."""
    from matplotlib import rcParams

    extra = dict.fromkeys(_font_for(c) for c in dict.fromkeys("".join(texts)) if ord(c) >= 0x530)  # Past Cyrillic.
    return {"parse_math": False, "usetex": False, "family": [*rcParams["font.family"], *filter(None, extra)]}


@functools.cache
def _font_for(character: str) -> str | None:
    return next((name for name, font in _fonts() if font.get_char_index(ord(character))), None)


@functools.cache
def _fonts() -> list[tuple[str, Any]]:
    """One upright file of each installed family, those without serifs first."""
    from matplotlib import font_manager, ft2font

    entries = [e for e in font_manager.fontManager.ttflist if e.style == "normal" and e.weight == 400]
    files = {e.name: e.fname for e in entries if "Last Resort" not in e.name and "Emoji" not in e.name}
    return [(name, ft2font.FT2Font(files[name])) for name in sorted(files, key=lambda n: ("Sans" not in n, len(n), n))]


def caption(ax: Any, title: str, x: str = "", y: str = "") -> None:
    """Name the figure and its axes."""
    ax.set_title(title, fontsize="medium", **literal(title))
    ax.set_xlabel(x, **literal(x))
    ax.set_ylabel(y, **literal(y))
    ax.spines[["top", "right"]].set_visible(False)
    shorten_ticks(ax.xaxis)
    shorten_ticks(ax.yaxis)


def shorten_ticks(axis: Any) -> None:
    """Give an ordinary numeric axis few ticks, and short ones."""
    from matplotlib.ticker import EngFormatter, ScalarFormatter

    def text(x: float, _: int) -> str:
        is_long = np.abs(axis.get_view_interval()).max() >= LONG_NUMBER
        return EngFormatter(sep="")(x) if is_long else ScalarFormatter.fix_minus(f"{round(x, 14):zg}")

    if type(axis.get_major_formatter()) is ScalarFormatter:
        axis.set_major_formatter(text)
        axis.get_major_locator().set_params(nbins=6)


def legend(ax: Any, keys: Sequence[tuple[Any, str]], room: int = 78) -> None:
    """Below the axes, `room` characters wide, if the figure makes room there; and otherwise inside them."""
    if not keys:
        return
    from matplotlib.transforms import offset_copy

    handles, names = zip(*keys)
    place: dict[str, Any] = {"loc": "best"}
    if ax.figure.get_layout_engine() is not None:
        below = offset_copy(ax.transAxes, ax.figure, y=-30, units="points")
        columns = int(np.clip(room // (max(map(len, names)) + 6), 1, 6))
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below, "ncols": columns}
    literal_legend(ax, handles, names, fontsize="small", frameon="ncols" not in place, **place)


def literal_legend(owner: Any, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    """Give axes or a figure a legend. The names go in last: Matplotlib would parse some, and hide `_this`."""
    box = owner.legend(handles, ["."] * len(names), **style)
    for text, name in zip(box.get_texts(), names):
        text.set(text=name, **literal(name))


def key(**style: Any) -> Any:
    """A legend's sample of a line or a marker."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **{"color": INK, "linewidth": 1.2, **style})


def thinned(codes: Index, most: int = MOST_POINTS) -> tuple[Index, str]:
    """The rows to draw, with some of every class, and the words that say so if they are not all."""
    shown = sample(len(codes), most)
    if len(shown) == len(codes):
        return shown, ""
    counts = np.bincount(codes[shown] + 1, minlength=codes.max() + 2)  # From -1, which is an unknown label.
    for code in np.flatnonzero(counts < 5) - 1:
        shown = np.union1d(shown, np.flatnonzero(codes == code)[:5])
    return shown, f" ({len(shown):,} of {len(codes):,} rows)"


def scatter(
    ax: Any, points: Matrix, codes: Index, labels: Sequence[Any], shades: Sequence[str] = COLOURS
) -> tuple[list[Any], list[tuple[Any, str]]]:
    """Draw each class in its colour and shape. Return the collections, and their keys for the legend."""
    size = dot_size(len(points))
    present = np.unique(codes)
    drawn = []
    keys = []
    for code in present:
        own = points[codes == code]
        name = plain(labels[code], 28) if code >= 0 else "(unknown label)"
        shade, shape = (colour(code, shades), SHAPES[code % len(SHAPES)]) if code >= 0 else (INK, ".")
        drawn.append(ax.scatter(*own.T, s=size, c=shade, marker=shape, linewidths=0, alpha=0.9, zorder=3))
        if len(present) <= MOST_KEYS:
            keys.append((key(color=shade, marker=shape, linewidth=0), name))
        elif len(present) <= MOST_NAMES:  # Too many for a legend, so each name stands amid its class.
            ax.text(*np.median(own, axis=0), name, ha="center", va="center", weight="bold", zorder=6, **literal(name))
    return drawn, keys


def dot_size(count: int) -> float:
    return float(np.clip(3500 / max(count, 1), 7, 36))


def rings(ax: Any, points: Matrix, alpha: Vector, among: int) -> tuple[Any, list[tuple[Any, str]]]:
    """Ring the support vectors. A ring's area grows with the multiplier."""
    sizes = dot_size(among) * (1.8 + 5 * alpha / (alpha.max(initial=0) or 1))
    ink = INK, float(np.clip(150 / max(1, len(points)), 0.25, 1))  # A crowd of rings must not hide the rows.
    style = {"facecolors": "none", "edgecolors": [ink], "linewidths": 0.7 if among < 400 else 0.3, "zorder": 4}
    sample_ring = key(marker="o", markerfacecolor="none", markeredgewidth=0.7, markersize=9, linewidth=0)
    return ax.scatter(*points.T, s=sizes, **style), [(sample_ring, f"support vector (size {ALPHA})")]
