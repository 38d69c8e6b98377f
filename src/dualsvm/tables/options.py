"""The choices that a training run offers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from dualsvm.kernels.formulas import NAMED
from dualsvm.tables.messages import quote

Task = Literal["classification", "regression", "outliers"]


@dataclass(frozen=True)
class ReadOptions:
    """Answers for a file that is ambiguous. Whatever is left as None is worked out from the file.

    >>> ReadOptions(decimal="comma", dates="day-first").decimal
    'comma'
    """

    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None  # Whether the file has a row of names.
    all_rows: bool = False  # Take every row below the header for data, though it looks like a total or a footnote.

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
    kernel: str | None = None  # With no kernel and no parameter of one, all is chosen from the data. Else None is rbf.
    tune: bool = False  # Search harder; or for those of C, gamma and epsilon that are None, if one is given.
    C: float | None = None  # Without `tune`, None is the estimator's default.
    gamma: float | str | None = None
    degree: int = 3
    coef0: float = 0.0
    epsilon: float | None = None  # Regression: errors that cost nothing, in standard deviations of the target.
    nu: float = 0.05  # Outliers: the largest share of the training rows to flag.
    balanced: bool = False  # Weigh each class alike, however rare.
    probability: bool = False
    max_support_vectors: int | None = None
    drop: Sequence[str] = ()
    numbers: Sequence[str] = ()  # Columns to take as numbers, whatever they look like.
    categories: Sequence[str] = ()
    texts: Sequence[str] = ()
    missing: Sequence[str] | None = None  # All that marks a missing value, but for an empty cell. None finds out.
    match_case: bool | None = None  # Whether a and A are two categories. None asks the rows.
    split: Literal["random", "group", "time"] | None = None  # None asks the rows.
    group: str | None = None  # The column whose rows stay together.
    time: str | None = None  # The column by which the latest rows are held out.
    test_size: float | None = None  # None is a fifth; or, of a small table, each fifth in turn.
    refit: bool = True  # Fit the model on all the rows in the end. If False, keep the one that was evaluated.
    seed: int = 0
    n_jobs: int | None = None
    max_time: float | None = None
    backend: str = "cpu"
    verbose: bool = False
    spelling: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if self.task not in (None, "classification", "regression", "outliers"):
            raise ValueError(f"The task must be classification, regression or outliers; got {self.task!r}.")
        if self.split not in (None, "random", "group", "time"):
            raise ValueError(f"The split must be random, group or time; got {self.split!r}.")
        if (self.group and self.split == "random") or (self.time and self.split in ("random", "group")):
            raise ValueError(f"--split {self.split} does not go with --{'time' if self.time else 'group'}.")
        if self.test_size is not None and not 0 < self.test_size < 1:
            raise ValueError(f"The test size is a share of the rows, between 0 and 1; got {self.test_size:g}.")
        if self.max_support_vectors is not None and self.max_support_vectors < 1:
            raise ValueError(f"--max-support-vectors must be 1 or more; got {self.max_support_vectors}.")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"The seed must be from 0 to {2**32 - 1}; got {self.seed}.")
        for name in ("drop", "numbers", "categories", "texts", "missing"):
            if (texts := getattr(self, name)) is not None:
                object.__setattr__(self, name, (texts,) if isinstance(texts, str) else tuple(map(str, texts)))

    def is_automatic(self, task: Task) -> bool:
        """Whether the kernel and its parameters are left to `AutoSVC` or `AutoSVR`."""
        unset = all(getattr(self, name) == getattr(Options, name) for name in ("kernel", *NUMBERS))
        return unset and task != "outliers"

    def in_effect(self, task: Task) -> list[str]:
        """Those of `NUMBERS` that this kernel and `task` use.

        >>> Options(kernel="sigmoid").in_effect("regression")
        ['C', 'epsilon', 'gamma', 'coef0']
        """
        kernel = self.kernel or "rbf"
        of_kernel = NAMED[kernel].parameter_names() if kernel in NAMED else []
        return _OF_TASK[task] + [name for name in NUMBERS if name in of_kernel]
