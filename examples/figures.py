"""Redraw every figure in the docs: python examples/figures.py [FOLDER]"""

import io
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.model_selection import GridSearchCV

from dualsvm import SVC, SVR, OneClassSVM, explain, plot, tables, textbook

MOONS, LABELS = make_moons(100, noise=0.2, random_state=0)
LABELS = 2 * LABELS - 1
SIX = [[1, 0], [0, 0], [1, 1], [1, 4], [3, 3], [2, 1]], [-1, -1, -1, 1, 1, 1]


def panels(rows, columns, width=4.6, height=4.0):
    return np.ravel(Figure((width * columns, height * rows), layout="constrained").subplots(rows, columns))


def six_points():
    found = textbook.train(*SIX, "linear", 1)
    (ax,) = panels(1, 1, 5, 5.4)
    plot.boundary(found, ax=ax)
    for number, (point, alpha) in enumerate(zip(found.X, found.alpha)):
        style = {"textcoords": "offset points", "ha": "center", "bbox": {"color": "white", "pad": 1}, "zorder": 6}
        ax.annotate(f"$\\alpha_{number}$ = {alpha:g}", point, (0, 14), **style)
    ax.set_aspect("equal")
    return ax.figure


def panel(ax, title, model, *rows):
    plot.boundary(model, *rows, ax=ax)
    ax.get_legend().remove()
    ax.set(xlabel="", ylabel="")
    ax.set_title(title, fontsize="medium")


def loss(ax, title, measure, corners):
    ax.plot(*corners, linewidth=2.2, color="#D55E00")
    ax.set(xlabel=measure, ylabel="slack")
    ax.set_title(title, fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    ax.locator_params(nbins=5)
    return ax.figure


def margins():
    *planes, hinge = panels(1, 3, 3.1, 3.6)
    for ax, name, C in zip(planes, ("Hard", "C = 1"), (np.inf, 1)):
        found = textbook.train(*SIX, "linear", C)
        panel(ax, f"{name}: width {explain(found).width:.2f}", found)
        ax.set_aspect("equal")
    hinge.axvline(0, color="#222222", linewidth=1.4)
    hinge.axvline(1, color="#222222", linewidth=0.9, linestyle="--")
    return loss(hinge, "The hinge loss", "margin y f(x)", ([-1.5, 1, 3], [2.5, 0, 0]))


def feature_map():
    X, y = make_circles(60, noise=0.08, factor=0.5, random_state=0)
    left, right = panels(1, 2, 4, 3.8)
    panel(left, "Curved among the points", SVC(kernel="poly", degree=2, gamma=1, C=100).fit(X, y), X, y)
    panel(right, "Flat among their squares", SVC(kernel="linear", C=100).fit(X**2, y), X**2, y)
    left.set(xlabel="x\N{SUBSCRIPT ZERO}", ylabel="x\N{SUBSCRIPT ONE}")
    right.set(xlabel=left.get_xlabel() + "\N{SUPERSCRIPT TWO}", ylabel=left.get_ylabel() + "\N{SUPERSCRIPT TWO}")
    return left.figure


def c_and_gamma():
    settings = [(0.1, 1), (5, 1), (1000, 1), (5, 0.1), (5, 3), (5, 100)]
    for ax, (C, gamma) in zip(panels(2, 3, 3.4, 2.8), settings):
        model = SVC(C=C, gamma=gamma).fit(MOONS, LABELS)
        panel(ax, f"C = {C}, gamma = {gamma}\n{len(model.support_)} support vectors", model, MOONS, LABELS)
        ax.set(xticks=[], yticks=[])
    return ax.figure


def regression():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (40, 1))
    targets = np.sin(x[:, 0]) + rng.normal(0, 0.2, 40)
    left, right = panels(1, 2, 4.4, 3.2)
    panel(left, "The fit and its tube", SVR(gamma=1, epsilon=0.25).fit(x, targets), x, targets)
    return loss(right, "Errors within the tube are free", "error", ([-1, -0.25, 0.25, 1], [0.75, 0, 0, 0.75]))


def kernels():
    return plot.kernels(MOONS, LABELS, estimator=SVC(C=5, gamma=1, coef0=1), ax=panels(2, 2, 3.6, 3.1)).figure_


def gallery():
    ax, rng = panels(2, 3), np.random.default_rng(0)
    X, y = make_blobs(120, centers=4, cluster_std=0.9, random_state=0)
    plot.boundary(SVC(gamma=0.2).fit(X, y), X, y, ax=ax[0])
    x = rng.uniform(0, 6, (60, 1))
    wave = np.sin(x[:, 0]) + rng.normal(0, 0.2, 60)
    plot.boundary(SVR(C=5, epsilon=0.25).fit(x, wave), x, wave, ax=ax[1])
    plot.boundary(OneClassSVM(nu=0.1, gamma=1).fit(MOONS), MOONS, ax=ax[2])
    plot.boundary(tables.train(*tables.example("breast-cancer")), ax=ax[3])
    plot.convergence(textbook.train(MOONS, LABELS, "rbf", 5, tol=1e-3), ax=ax[4])
    grid = {"C": np.logspace(-1, 4, 6), "gamma": np.logspace(-3, 2, 6)}
    return plot.search(GridSearchCV(SVC(), grid).fit(MOONS, LABELS), ax=ax[5]).figure_


def main(folder, dpi=100, frames=20):
    folder.mkdir(parents=True, exist_ok=True)
    for draw in (six_points, margins, feature_map, kernels, c_and_gamma, regression, gallery):
        draw().savefig(png := io.BytesIO(), dpi=dpi)
        few_colours = Image.open(png).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        few_colours.save(folder / f"{draw.__name__.replace('_', '-')}.png", optimize=True)
    animation = plot.steps(textbook.train(MOONS, LABELS, "rbf", 5), ax=panels(1, 1, 5.4, 4.3)[0], frames=frames)
    animation.save(folder / "smo.gif", writer="pillow", dpi=0.7 * dpi)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "figures")
