"""The kernel estimators' parameters and attributes, each described once. `documented` puts them in a docstring."""

import inspect
import textwrap
from collections.abc import Callable
from typing import TypeVar

from dualsvm.kernels.formulas import NAMED

Class = TypeVar("Class", bound=type)

WIDTH = 112  # Of a description, which `help` indents further.
_KERNELS = ", ".join(f'"{name}"' for name in NAMED)

# Each entry is a type, a colon and a description.
PARAMETERS = {
    "C": "float: The price of each unit by which a row misses the margin or the tube. `inf` allows no misses.",
    "nu": "float: At most this share of the rows misses the margin, and at least this share are support vectors.",
    "epsilon": "float: Errors up to this size cost nothing.",
    "quantile": """float or None: Fit this quantile of the target, such as 0.95. An error above the fit then costs
        `quantile * C`, and one below it `(1 - quantile) * C`. Use it with `epsilon=0`.""",
    "kernel": f"""str, Kernel or callable: One of {_KERNELS}; an object from `dualsvm.kernels`, which carries its own
        parameters; "precomputed", if `X` holds the kernel's values against the training rows; or a function of two
        sets of rows that returns their matrix.""",
    "degree": 'int: The power in the "poly" and "anova" kernels.',
    "gamma": """float, "scale" or "auto": What the kernel multiplies a distance or a dot product by. "scale" is
        `1 / (n_features * X.var())`, and "auto" is `1 / n_features`.""",
    "coef0": 'float: The constant in the "poly" and "sigmoid" kernels.',
    "shrinking": "bool: Set aside the rows that look settled. They are all checked again at the end.",
    "probability": """bool: Also fit `predict_proba`, by five-fold cross-validation. Without `class_weight`, `predict`
        is then the most probable class.""",
    "tol": "float: The KKT violation to reach.",
    "cache_size": "float: Megabytes for kernel values.",
    "class_weight": """dict, "balanced" or None: A factor for the price of each class's errors. "balanced" gives every
        class the same total. It moves the decision, and leaves probabilities true.""",
    "verbose": "bool: Show a progress bar, in a terminal or a notebook.",
    "max_iter": "int: Stop each machine after this many steps. -1 is no limit.",
    "decision_function_shape": """{"ovr", "ovo"}: Among three or more classes, whether `decision_function` gives a score
        for each class or a value for each pair.""",
    "break_ties": 'bool: Settle tied votes by the "ovr" scores, and not by the order of the classes.',
    "random_state": "int, RandomState or None: Draws the folds for `probability`.",
    "n_jobs": "int or None: Threads. None and -1 mean all usable cores; in a joblib or Dask worker, its share.",
    "warm_start": "bool: Start from the last fit's multipliers. The rows and the parameters may have changed.",
    "max_time": "float or None: Seconds after which the fit stops, warns, and keeps what it has.",
    "backend": '{"cpu", "dask", "cuda"}: Compute the kernel on this machine\'s cores, on a Dask cluster or on a GPU.',
    "max_support_vectors": """int or None: The most vectors that the model may hold. If the exact model has more, this
        is the best one in the span of so many rows.""",
    "leave_one_out": "bool: Also compute what each training row would get from a model fitted without it.",
}

ATTRIBUTES = {
    "classes_": "array of shape (n_classes,): The labels, sorted. A class with no weight is left out.",
    "class_weight_": "array of shape (n_classes,): The factors that `class_weight` came to.",
    "support_": "array of shape (n_SV,): The support vectors' positions among the training rows, class by class.",
    "support_vectors_": "array or CSR of shape (n_SV, n_features): Those rows. Empty for a precomputed kernel.",
    "n_support_": "array of shape (n_classes,) or (1,): How many support vectors each class has, or the whole model.",
    "dual_coef_": """array or CSR of shape (n_classes - 1, n_SV), (n_targets, n_SV) or (1, n_SV): The signed
        multipliers, `y * alpha`, in scikit-learn's layout.""",
    "intercept_": "array of shape (n_machines,): The offset of each machine: one for each pair of classes, or target.",
    "coef_": "array or CSR of shape (n_machines, n_features): The features' weights, if the kernel is linear.",
    "gamma_": "float: The number that `gamma` came to, if the kernel has one.",
    "probA_": """array of shape (n_machines,): With `probB_`, each pair's sigmoid as LIBSVM writes it. Empty without
        `probability`.""",
    "probB_": "array of shape (n_machines,): See `probA_`.",
    "offset_": "array of shape (1,): `score_samples` less `decision_function`.",
    "loo_predictions_": """array of the shape of y: With `leave_one_out`, what `predict` would give each training row
        if the model were fitted without it.""",
    "loo_values_": "array of shape (n_samples,) or (n_samples, n_machines): The same, for the machines' values.",
    "optimality_": "Optimality: The `kkt_violation`, the relative `duality_gap` and `converged`, of the worst machine.",
    "fit_status_": "int: 0 if the fit converged, or else 1.",
    "n_iter_": "array of shape (n_machines,) or, for one target or for outliers, int: The solver's steps.",
    "model_": "Model: The arrays that predict, and that a file stores.",
    "shape_fit_": "tuple: The shape of the training rows.",
    "n_features_in_": "int: The number of features.",
    "feature_names_in_": "array of shape (n_features_in_,): The columns' names, after a fit on a data frame.",
}
# The attributes that only some estimators have, by the parameter or method that goes with them.
_ONLY_WITH = {
    **dict.fromkeys(["classes_", "class_weight_"], "class_weight"),
    **dict.fromkeys(["probA_", "probB_"], "probability"),
    **dict.fromkeys(["loo_predictions_", "loo_values_"], "leave_one_out"),
    "offset_": "score_samples",
}


def documented(**own: str) -> Callable[[Class], Class]:
    """Add the sections Parameters and Attributes before a class's Examples. `own` entries replace the usual ones."""

    def decorate(kind: Class) -> Class:
        if not kind.__doc__:  # Python was told to drop docstrings.
            return kind
        entries = PARAMETERS | ATTRIBUTES | own
        parameters = inspect.signature(kind).parameters
        absent = [name for name, needed in _ONLY_WITH.items() if needed not in parameters and needed not in vars(kind)]
        summary, heading, examples = inspect.cleandoc(kind.__doc__).partition("Examples\n")
        lines = [summary + "Parameters", "----------"]
        lines += [_entry(name, entries[name], f", default={each.default!r}") for name, each in parameters.items()]
        lines += ["", "Attributes", "----------"]
        lines += [_entry(name, entries[name]) for name in ATTRIBUTES if name not in absent]
        kind.__doc__ = "\n".join([*lines, "", heading + examples])
        return kind

    return decorate


def _entry(name: str, text: str, default: str = "") -> str:
    kind, _, description = " ".join(text.split()).partition(": ")
    return f"{name} : {kind}{default}\n" + textwrap.indent(textwrap.fill(description, WIDTH), "    ")
