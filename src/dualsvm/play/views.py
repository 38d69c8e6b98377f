"""All that the page shows of a scene. The optimum comes from the estimators, and the steps to it from `textbook`."""

import functools
import itertools
import textwrap
import warnings
from typing import Any

import contourpy
import numpy as np

from dualsvm import SVC, SVR, OneClassSVM, textbook
from dualsvm.explanation.wording import kernel_formula
from dualsvm.play.scenes import ASPECT, MOST_STEPS, Scene
from dualsvm.rows import Matrix, Vector

TOL = 1e-6  # Of the estimators, so that every digit shown is right.
STEP_TOL = 1e-3  # Of the steps, and of "KKT holds". Steps past it change nothing that can be seen.
MOST_ITERATIONS = 200_000  # So that a fit which cannot succeed still answers promptly.
GRID_ROWS = 80  # Nodes up the window. Contours through them look smooth.
HISTORY_POINTS = 150  # On each curve of the objectives.
BANDS = (-np.inf, -2, -1, -0.5, 0, 0.5, 1, 2, np.inf)  # Levels of f between which the plane is shaded.


class NoModel(Exception):
    """The scene has no solution. The message says why, to the user."""


class Solved:
    """A scene with its fitted estimator, and the same problem as the textbook poses it."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        points = np.array(scene.points, float).reshape(-1, 3)
        self.X = points[:, :1] if scene.task == "regression" else points[:, :2]
        self.y = points[:, 1] if scene.task == "regression" else points[:, 2]
        if not len(points):
            raise NoModel("There are no points yet. Click to add some.")
        if scene.task == "classes" and len(set(self.y)) < 2:
            raise NoModel("All the points are of one class, so there is nothing to separate. Add one of the other.")
        self.estimator = _estimator(scene)
        self.constructor = repr(self.estimator)
        with warnings.catch_warnings(action="ignore"):  # The page has its own words for these.
            self.estimator.set_params(max_iter=MOST_ITERATIONS, n_jobs=1).fit(self.X, self.y)
        self.note = self._check()
        self.kernel = self.estimator.model_.kernel
        self.problem = _problem(scene, self.kernel(self.X), self.y)
        a = np.zeros(len(self.y))
        a[self.estimator.support_] = self.estimator.dual_coef_[0]
        self.alpha = np.maximum(0, self.problem.y * a[self.problem.points])
        # A hard margin is also the solution for any C from its largest multiplier up, which keeps the primal finite.
        self.priced = self.problem._replace(C=self.alpha.max()) if np.isinf(self.problem.C) else self.problem

    def _check(self) -> str:
        """A remark on the fit, if it needs one."""
        same = (self.X[:, None] == self.X).all(axis=2) & (self.y[:, None] < self.y)
        clash = ""
        if self.scene.task == "classes" and same.any():
            clash = "Points {} and {} coincide but differ in class".format(*sorted(np.argwhere(same)[0]))
        if self.estimator.optimality_.converged:
            return clash and f"{clash}, so no boundary can get both right."
        if self.scene.task == "classes" and self.scene.hard:
            cause = clash or "With this kernel the classes overlap, or all but touch"
            raise NoModel(f"{cause}, so there is no hard margin to find. Turn it off to allow slack.")
        return "The solver stopped short of the optimum: these settings make a very hard problem. Lower C or gamma."

    @functools.cached_property
    def steps(self) -> list[textbook.Step]:
        K, y, _, C, start, _ = self.problem
        moves = textbook.smo(start.copy(), y, K, self.problem.offsets(start), C, STEP_TOL)
        return list(itertools.islice(moves, MOST_STEPS))

    def after(self, counts: Any) -> list[tuple[Vector, float]]:
        """The multipliers and b, after each of these numbers of steps."""
        problem = self.problem
        states = textbook.replay(problem.start, self.steps, counts)
        return [(alpha, textbook.intercept(alpha, problem.y, problem.offsets(alpha), problem.C)) for alpha in states]


solved = functools.lru_cache(maxsize=2)(Solved)  # Stepping asks about one scene many times.


def _estimator(scene: Scene) -> Any:
    settings: dict[str, Any] = {"kernel": scene.kernel, "tol": TOL}
    if scene.kernel != "linear":
        settings["gamma"] = scene.gamma
    if scene.kernel == "poly":
        settings |= {"degree": scene.degree, "coef0": 1.0}
    if scene.task == "classes":
        return SVC(C=np.inf if scene.hard else scene.C, **settings)
    if scene.task == "regression":
        return SVR(C=scene.C, epsilon=scene.epsilon, **settings)
    return OneClassSVM(nu=scene.nu, **settings)


def _problem(scene: Scene, K: Matrix, y: Vector) -> textbook.Problem:
    if scene.task == "classes":
        return textbook.classification(K, y, np.inf if scene.hard else scene.C)
    if scene.task == "regression":
        return textbook.regression(K, y, scene.C, scene.epsilon)
    return textbook.one_class(K, scene.nu)


def view(scene: Scene, step: int | None = None) -> dict[str, Any]:
    """The picture and the numbers at the optimum, or after `step` steps of SMO.

    >>> shown = view(Scene(points=((0, 0, -1), (2, 0, 1)), kernel="linear"))
    >>> shown["a"], shown["b"], shown["w"], shown["case"]
    ([-0.5, 0.5], -1.0, [1.0, 0.0], [1, 1])
    """
    fit = solved(scene)
    problem = fit.problem
    alpha, b = (fit.alpha, float(fit.estimator.intercept_[0])) if step is None else fit.after([step])[0]
    a = np.bincount(problem.points, alpha * problem.y)
    f = problem.K[: len(a), : len(a)] @ a + b
    shortfall = problem.y * (problem.goal - f[problem.points])
    broken = ((alpha < problem.C) & (shortfall > STEP_TOL)) | ((alpha > 0) & (shortfall < -STEP_TOL))
    primal, dual = fit.priced.objectives(alpha, b)
    return {
        "a": a.tolist(),
        "b": b,
        "w": (a @ fit.X).tolist() if scene.kernel == "linear" else None,
        "largest": float(max(fit.alpha.max(), alpha.max())),
        "measure": {"classes": fit.y * f, "regression": fit.y - f, "outliers": f}[scene.task].tolist(),
        "case": np.select([a == 0, np.abs(a) < problem.C], [0, 1], 2).tolist(),
        "broken": (np.bincount(problem.points, broken) > 0).tolist(),
        "primal": primal,
        "dual": dual,
        "kernel": kernel_formula(fit.kernel),
        "paths": _paths(fit, a, b),
        "move": _move(fit, step) if step and step <= len(fit.steps) else None,
        "python": _python(fit),
        "note": fit.note,
    }


def history(scene: Scene) -> dict[str, Any]:
    """Both objectives as the steps go by. Early steps change most, so they are sampled most."""
    fit = solved(scene)
    total = len(fit.steps)
    counts = np.unique(np.geomspace(1, total + 1, HISTORY_POINTS).round().astype(int) - 1)
    primal, dual = zip(*(fit.priced.objectives(alpha, b) for alpha, b in fit.after(counts)))
    return {"steps": counts.tolist(), "primal": primal, "dual": dual, "finished": total < MOST_STEPS}


def _move(fit: Solved, count: int) -> dict[str, Any]:
    """The last of `count` steps, in the box of its two multipliers."""
    step = fit.steps[count - 1]
    pair = [step.i, step.j]
    ((before, _),) = fit.after([count - 1])
    after = [step.alpha_i, step.alpha_j]
    return {
        "points": fit.problem.points[pair].tolist(),
        "before": before[pair].tolist(),
        "after": after,
        "direction": (fit.problem.y[pair] * (1, -1)).tolist(),
        "C": None if np.isinf(fit.problem.C) else fit.problem.C,
        "clipped": bool(np.isin(after, [0, fit.problem.C]).any()),
        "violation": step.violation,
    }


def _paths(fit: Solved, a: Vector, b: float) -> dict[str, Any]:
    """SVG paths, in the data's coordinates: the shaded bands, the boundary or curve, and the margins."""

    def f(Z: Matrix) -> Vector:
        return fit.kernel(Z, fit.X[a != 0]) @ a[a != 0] + b if a.any() else np.full(len(Z), b)

    low, high = fit.scene.window
    if fit.scene.task == "regression":
        xs = np.linspace(low[0], high[0], 5 * GRID_ROWS)
        curve = np.column_stack([xs, f(xs[:, None]).clip(-1e3, 1e3)])
        edge = np.array([0, fit.scene.epsilon])
        edges = [curve - edge, (curve + edge)[::-1]]
        return {"bands": [_path([np.vstack(edges)])], "boundary": _path([curve]), "margins": _path(edges)}
    xs, ys = np.meshgrid(np.linspace(low[0], high[0], int(ASPECT * GRID_ROWS)), np.linspace(low[1], high[1], GRID_ROWS))
    values = f(np.column_stack([xs.ravel(), ys.ravel()])).reshape(xs.shape)
    if fit.scene.task == "outliers":
        values *= 2 / (np.abs(values).max() or 1)  # It has no margins to give f a scale.
    contours: Any = contourpy.contour_generator(xs, ys, values, line_type="Separate", fill_type="OuterOffset")
    bands = [
        _path([ring for outline, offsets in zip(*contours.filled(*band)) for ring in np.split(outline, offsets[1:-1])])
        for band in itertools.pairwise(BANDS)
    ]
    margins = contours.lines(-1) + contours.lines(1) if fit.scene.task == "classes" else []
    return {"bands": bands, "boundary": _path(contours.lines(0)), "margins": _path(margins)}


def _path(lines: list[Matrix]) -> str:
    return "".join("M" + "%.3f,%.3f " * len(line) % tuple(line.ravel().tolist()) for line in lines)


def _python(fit: Solved) -> str:
    """A program that fits the same model and draws it."""

    def listing(name: str, values: Any) -> str:
        items = ", ".join(str(value).replace(" ", "") for value in values.tolist())
        return f"{name} = [\n{textwrap.indent(textwrap.fill(items, 76), '    ')}\n]"

    data = [listing("X", fit.X)]
    if fit.scene.task != "outliers":
        data.append(listing("y", fit.y.astype(int) if fit.scene.task == "classes" else fit.y))
    arguments = "X" if fit.scene.task == "outliers" else "X, y"
    lines = [
        "import matplotlib.pyplot as plt",
        f"from dualsvm import {type(fit.estimator).__name__}, explain, plot",
        "",
        "model = " + fit.constructor.replace("=inf", '=float("inf")'),
        *data,
        f"model.fit({arguments})",
        f"print(explain(model, {arguments}))",
        f"plot.boundary(model, {arguments})",
        "plt.show()",
    ]
    return "\n".join(lines)
