"""What went wrong with a fit, as a code and its values. Python, the table commands and LIBSVM's each word it."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

_REACHED = "The KKT violation is {violation:.2g}, and tol is {tol:g}."
_RESUME = f"{_REACHED} Fit again with warm_start=True to go on."
_GAP = "The relative duality gap is {gap:.2g}, and tol is {tol:g}."
FOR_PYTHON = {
    # The model is optimal, and useless.
    "one_label": (
        "The model predicts one label for every training row. Likely causes: C or gamma is too small, the features are"
        " not scaled, or one class far outnumbers the rest (try class_weight='balanced')."
    ),
    "constant": (
        "The model predicts almost a constant. Likely causes: the target is not scaled, so C is too small or epsilon"
        " too large for it, or the features are not scaled."
    ),
    "constant_least_squares": (
        "The model predicts almost a constant. Likely causes: C or gamma is too small, or features are not scaled."
    ),
    "memorises": (
        "The model only memorises its training rows: the kernel is near zero between them, so new rows all get the"
        " same answer. gamma is too large for these features; scale them, or lower gamma."
    ),
    "tight_frontier": (
        "The frontier hugs the training rows: about {share:.0%} of new rows like them will be called outliers, though"
        " nu is {nu:g}. gamma is too large for so few rows; lower it, or scale the features."
    ),
    "no_margin": (
        "nu is too small to leave a margin: the classes overlap by more than nu allows. Raise nu, or lower tol."
    ),
    # The fit ended before it met tol.
    "interrupted": f"Solver terminated early (Ctrl-C). {_RESUME}",
    "max_time": f"Solver terminated early (max_time={{max_time:g}}). {_RESUME}",
    "max_iter": (
        "Solver terminated early (max_iter={max_iter}).  Consider pre-processing your data with StandardScaler or"
        f" MinMaxScaler. {_REACHED}"
    ),
    "no_hard_margin": "No hard margin (C=inf) exists: the classes or targets overlap for this kernel. Use a finite C.",
    "rounding": (
        f"The solver reached the limit of float64: rounding errors in the gradient are larger than tol. {_REACHED}"
        " Scale the features and the target, lower C, or raise tol."
    ),
    # The same for `LinearSVC` and `LinearSVR`. Existing warning filters match scikit-learn's sentence on LIBLINEAR.
    "linear_one_label": (
        "The model predicts one label for every training row. Try a larger C, scaled features or"
        " class_weight='balanced'. If those fail, no line divides the classes: try SVC()."
    ),
    "linear_constant": (
        "The model predicts almost a constant. Try a larger C, a smaller epsilon, or scaled features and targets."
    ),
    "linear_interrupted": f"The fit stopped early, at Ctrl-C. {_GAP}",
    "linear_max_time": f"The fit stopped early, at max_time={{max_time}}. {_GAP}",
    "linear_max_iter": (
        f"Liblinear failed to converge, increase the number of iterations. max_iter is {{max_iter}}. {_GAP}"
    ),
    "linear_rounding": (
        f"The fit stalled: float64 cannot certify more. Centre and scale the features, or lower C. {_GAP}"
    ),
    # A search lost something.
    "search_unfinished": (
        "{fits} fits of the search ended before they met tol; cv_results_['kkt_violation'] shows where."
        " Scale the features, lower the largest C, or raise max_iter or tol."
    ),
    "search_max_time": "The search stopped at max_time={max_time:g}, with {points} points scored.",
    "no_folds": "There are too few rows, or groups of rows, to compare models on. So the model is linear.",
    "rare_classes": (
        "Some classes have fewer rows than the {folds} folds: {rare:.200}. The search goes on, but its scores say"
        " little about them."
    ),
}


_is_silenced = ContextVar("is_silenced", default=False)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """No diagnostic warns on this thread. A search's trial fits are expected to include useless ones."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


@dataclass(frozen=True)
class Diagnostic:
    """One of the codes of `FOR_PYTHON`, with the values that its sentence names.

    >>> stopped = Diagnostic("search_max_time", {"max_time": 5, "points": 3})
    >>> print(stopped)
    The search stopped at max_time=5, with 3 points scored.
    >>> stopped.worded({"search_max_time": "Out of time after {points} settings."})
    'Out of time after 3 settings.'
    """

    code: str
    values: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.worded({})

    def worded(self, sentences: Mapping[str, str]) -> str:
        """The sentence that an interface has for this code, or else Python's."""
        return sentences.get(self.code, FOR_PYTHON[self.code]).format_map(self.values)

    def warn(self, category: type[Warning] = UserWarning, stacklevel: int = 1) -> None:
        """Issue a warning in Python's words. Whoever catches it finds this in its attribute `diagnostic`."""
        if _is_silenced.get():
            return
        warning: Any = category(str(self))
        warning.diagnostic = self
        warnings.warn(warning, stacklevel=stacklevel + 1)
