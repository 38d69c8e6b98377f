"""Redraw every figure in the docs: python examples/figures.py [FOLDER]"""

import io
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_blobs, make_moons
from sklearn.model_selection import GridSearchCV

from dualsvm import SVC, SVR, OneClassSVM, explain, plot, tables, textbook

MOONS, LABELS = make_moons(100, noise=0.2, random_state=0)
LABELS = 2 * LABELS - 1


def panels(rows, columns, width=4.6, height=4.0):
    return np.ravel(Figure((width * columns, height * rows), layout="constrained").subplots(rows, columns))


def overview():
    left, right = panels(1, 2, 5.2, 4.2)
    model = SVC(C=5, gamma=1).fit(MOONS, LABELS)
    plot.boundary(model, MOONS, LABELS, ax=left)
    return plot.kkt(explain(model, MOONS, LABELS), ax=right).figure_


def six_points():
    X = np.array([[1, 0], [0, 0], [1, 1], [1, 4], [3, 3], [2, 1]])
    found, (ax,) = textbook.train(X, [-1, -1, -1, 1, 1, 1], "linear", 1), panels(1, 1, 5, 5.4)
    plot.boundary(found, ax=ax)
    for number, (point, alpha) in enumerate(zip(X, found.alpha)):
        style = {"textcoords": "offset points", "ha": "center", "bbox": {"color": "white", "pad": 1}, "zorder": 6}
        ax.annotate(f"$\\alpha_{number}$ = {alpha:g}", point, (0, 14), **style)
    ax.set_aspect("equal")
    return ax.figure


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
    for draw in (overview, six_points, kernels, gallery):
        draw().savefig(png := io.BytesIO(), dpi=dpi)
        few_colours = Image.open(png).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        few_colours.save(folder / f"{draw.__name__.replace('_', '-')}.png", optimize=True)
    animation = plot.steps(textbook.train(MOONS, LABELS, "rbf", 5), ax=panels(1, 1, 5.4, 4.3)[0], frames=frames)
    animation.save(folder / "smo.gif", writer="pillow", dpi=0.7 * dpi)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "figures")
