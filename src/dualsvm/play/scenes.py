"""A scene is the points and the settings on the page. The page may ask about no more than these limits allow."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from sklearn.datasets import make_blobs, make_circles, make_moons

from dualsvm.rows import Matrix, Vector

MOST_POINTS = 400  # More cannot be told apart on a screen.
MOST_STEPS = 5000  # Of the textbook solver, which takes a fraction of a second for them.
ASPECT = 1.5  # The window's width over its height.

Coordinate = Annotated[float, Field(ge=-10, le=10)]


class Scene(BaseModel):
    """A point is (horizontal, vertical, class). In regression, the vertical is the target."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: Literal["classes", "regression", "outliers"] = "classes"
    points: tuple[tuple[Coordinate, Coordinate, Literal[-1, 1]], ...] = Field((), max_length=MOST_POINTS)
    centre: tuple[Coordinate, Coordinate] = (0, 0)  # Of the window.
    kernel: Literal["linear", "poly", "rbf", "laplace"] = "rbf"
    hard: bool = False  # C is infinite.
    C: float = Field(10, ge=0.01, le=1000)
    gamma: float = Field(0.5, ge=0.01, le=10)
    degree: int = Field(3, ge=2, le=5)
    epsilon: float = Field(0.4, ge=0.05, le=1.5)
    nu: float = Field(0.15, ge=0.01, le=0.95)

    @property
    def window(self) -> Matrix:
        """Its lower left corner, and its upper right."""
        return np.array(self.centre) + 3 * np.array([[-ASPECT, -1], [ASPECT, 1]])


class Question(BaseModel):
    """A scene at its optimum, or after some steps of SMO."""

    scene: Scene
    step: int | None = Field(None, ge=0, le=MOST_STEPS)


def examples() -> dict[str, Scene]:
    """The data sets on offer, each with settings that suit it."""
    rng = np.random.default_rng(0)
    moons, moon = make_moons(70, noise=0.2, random_state=4)
    circles, circle = make_circles(80, noise=0.11, factor=0.45, random_state=0)
    apart = make_blobs(30, centers=[(-1.8, -0.7), (1.8, 0.7)], cluster_std=0.75, random_state=3)
    mixed = make_blobs(60, centers=[(-1.1, -0.4), (1.1, 0.4)], cluster_std=0.95, random_state=1)
    square = rng.uniform(-2.6, 2.6, (80, 2))
    arm = np.arange(200) % 2
    angle = np.linspace(1.2, 8.5, 200)
    spirals = (0.34 * angle * (2 * arm - 1) * np.array([1.3 * np.cos(angle), np.sin(angle)])).T
    six = [[1, 0], [0, 0], [1, 1], [1, 4], [3, 3], [2, 1]]
    x = np.sort(rng.uniform(-4, 4, 50))
    noise = rng.normal(0, 0.3, 50)
    wild = np.isin(np.arange(50), [4, 9, 13, 44])
    clusters = make_blobs(80, centers=[(-1.9, -0.8), (1.7, 0.8)], cluster_std=0.7, random_state=2)[0]
    return {
        "Two moons": _scene(2.2 * (moons - (0.5, 0.25)), moon, C=5),
        "Far apart": _scene(*apart, kernel="linear", hard=True),
        "Overlapping": _scene(*mixed, kernel="linear", C=1),
        "Circles": _scene(2.2 * circles, circle, kernel="poly", degree=2),
        "Chessboard": _scene(square, square.prod(axis=1) > 0, gamma=0.3),
        "Spirals": _scene(spirals + rng.normal(0, 0.1, (200, 2)), arm, gamma=1),
        "The tutorial's six points": _scene(six, np.arange(6) >= 3, kernel="linear", C=1, centre=(1.5, 2)),
        "A wave": _scene(np.c_[x, 1.6 * np.sin(1.2 * x) + noise], task="regression", C=3),
        "A line with outliers": _scene(
            np.c_[x, np.where(wild, -0.6, 0.5) * x + noise], task="regression", kernel="linear", C=1
        ),
        "A step": _scene(np.c_[x, 1.3 * np.sign(x) + noise / 2], task="regression", kernel="laplace"),
        "Two clusters": _scene(clusters, task="outliers", gamma=0.3),
        "A ring": _scene(2.2 * make_circles((90, 0), noise=0.11, random_state=1)[0], task="outliers", gamma=0.6),
    }


def _scene(X: Any, positive: Vector | bool = False, **settings: Any) -> Scene:
    labels = np.broadcast_to(np.where(positive, 1, -1), len(X))
    return Scene(points=tuple(zip(*np.round(X, 2).T.tolist(), labels.tolist())), **settings)
