"""The choices that a training run offers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from dualsvm.kernels.formulas import NAMED
from dualsvm.tables.messages import quote

Task = Literal["classification", "regression", "outliers"]


@dataclass(frozen=True)
class Spelling:
    """Answers for a file that is ambiguous. Whatever is left as None is worked out from the file.

    >>> Spelling(decimal="comma", dates="day-first").decimal
    'comma'
    """

    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, "point", "comma") or self.dates not in (None, "day-first", "month-first"):
            raise ValueError("decimal must be 'point' or 'comma', and dates 'day-first' or 'month-first'.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{quote(self.encoding)} is not an encoding. Try one such as cp1251 or gbk.") from None


NUMBERS = ("C", "epsilon", "nu", "gamma", "degree", "coef0")  # The parameters of a model.
_OF_TASK = {"classification": ["C"], "regression": ["C", "epsilon"], "outliers": ["nu"]}


@dataclass(frozen=True)
class Options:
    """The keywords of `train`. Each is an option of `dualsvm train` too.

    >>> Options(kernel="linear", drop=["name"]).degree
    3
    """

    task: Task | None = None  # None follows the target.
    kernel: str = "rbf"
    tune: bool = False  # Search for those of C, gamma and epsilon that are None.
    C: float | None = None  # Without `tune`, None is the estimator's default.
    gamma: float | str | None = None
    degree: int = 3
    coef0: float = 0.0
    epsilon: float | None = None  # Regression: errors that cost nothing, in standard deviations of the target.
    nu: float = 0.05  # Outliers: the largest share of the training rows to flag.
    balanced: bool = False  # Weigh each class alike, however rare.
    probability: bool = False
    drop: Sequence[str] = ()
    numbers: Sequence[str] = ()  # Columns to take as numbers, whatever they look like.
    categories: Sequence[str] = ()
    test_size: float = 0.2
    seed: int = 0
    n_jobs: int | None = None
    max_time: float | None = None
    backend: str = "cpu"
    verbose: bool = False
    spelling: Spelling = field(default_factory=Spelling)

    def __post_init__(self) -> None:
        if self.task not in (None, "classification", "regression", "outliers"):
            raise ValueError(f"The task must be classification, regression or outliers; got {self.task!r}.")
        if not 0 < self.test_size < 1:
            raise ValueError(f"The test size is a share of the rows, between 0 and 1; got {self.test_size:g}.")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"The seed must be from 0 to {2**32 - 1}; got {self.seed}.")
        for name in ("drop", "numbers", "categories"):
            names = getattr(self, name)
            object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(map(str, names)))

    def in_effect(self, task: Task) -> list[str]:
        """Those of `NUMBERS` that this kernel and `task` use.

        >>> Options(kernel="sigmoid").in_effect("regression")
        ['C', 'epsilon', 'gamma', 'coef0']
        """
        of_kernel = NAMED[self.kernel].parameter_names() if self.kernel in NAMED else []
        return _OF_TASK[task] + [name for name in NUMBERS if name in of_kernel]
