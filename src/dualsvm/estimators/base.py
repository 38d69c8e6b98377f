"""What the kernel estimators share: parameters, validation, fitted attributes and warnings."""

import functools
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators.lazy import blockwise, is_lazy, lazy_on_dask
from dualsvm.estimators.parameters import POSITIVE, Estimator, check_parameters
from dualsvm.estimators.validation import all_or_nothing, check_rows, check_weights
from dualsvm.gram import HOMES, backend
from dualsvm.kernels.formulas import NAMED, Kernel, Linear
from dualsvm.model.model import Model
from dualsvm.rows import Matrix, Rows, Vector, row_count
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.tasks import Settings
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit, make_kernel


class KernelEstimator(Estimator):
    """A subclass stores its parameters and gives `_train`. All that was learned is in `model_`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {  # Each estimator has some of these.
        **Estimator._parameter_constraints,
        "kernel": [StrOptions({*NAMED, "precomputed"}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "C": [Interval(Real, 0, None, closed="right")],
        "nu": [Interval(Real, 0, 1, closed="right")],
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "quantile": [Interval(Real, 0, 1, closed="neither"), None],
        "shrinking": ["boolean"],
        "probability": ["boolean", StrOptions({"deprecated"})],
        "cache_size": POSITIVE,
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "max_support_vectors": [Interval(Integral, 1, None, closed="left"), None],
        "backend": [StrOptions(set(HOMES))],
    }
    model_: Model

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "predict" in vars(cls):  # It may look up labels after `_apply`, which would compute a lazy array.
            cls.predict = lazy_on_dask(cls.predict)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the multipliers. A weight counts as that many copies of its row.

        If the fit fails, the estimator stays as it was. After Ctrl-C it keeps the multipliers found so far.
        """
        check_parameters(self)
        where = backend(self.backend)
        with Pool(self.n_jobs, self.max_time) as pool, all_or_nothing(self), where.running():
            X = where.accept(X, functools.partial(self._check_rows, kernel=self.kernel, reset=True, pool=pool))
            if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
                raise ValueError(
                    f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
                )
            weight = check_weights(where.to_host(sample_weight), row_count(X))
            kernel = make_kernel(self.kernel, self.gamma, self.degree, self.coef0, X, weight, pool, self.backend)
            fit = self._train(kernel, X, where.to_host(y), weight, pool)
            self._keep(fit, X)
            if not fit.optimality.converged:
                self._why_unfinished(fit, pool).warn(ConvergenceWarning, stacklevel=2)
            elif fit.diagnostics:
                fit.diagnostics[0].warn(stacklevel=2)
        return self

    def _train(self, kernel: Any, X: Rows, y: Any, weight: Vector, pool: Pool) -> Fit:
        raise NotImplementedError

    def _keep(self, fit: Fit, X: Rows) -> None:
        self.model_, self.optimality_ = fit.model, fit.optimality
        self.shape_fit_ = getattr(X, "shape", (row_count(X),))
        steps = fit.outcomes["steps"]
        self.n_iter_ = steps.astype(np.int32) if len(fit.model.n_support) > 1 or len(steps) > 1 else int(steps[0])

    def _run(self) -> tuple[Settings, Model | None]:
        """The solver's settings, and the model to start from."""
        settings = Settings(
            float(self.tol), int(self.max_iter), self.shrinking, self.cache_size, self.verbose, self.backend
        )
        previous = vars(self).get("model_") if self.warm_start else None
        if previous is not None and previous.restricted and self.max_support_vectors is None:
            previous = None  # Its coefficients are not multipliers.
        return settings, previous

    def _limited(self, fit: Callable[..., Fit], limited: Callable[..., Fit]) -> Callable[..., Fit]:
        """The one of two training functions that `max_support_vectors` calls for."""
        limit = getattr(self, "max_support_vectors", None)
        return fit if limit is None else functools.partial(limited, int(limit))

    def _why_unfinished(self, fit: Fit, pool: Pool) -> Diagnostic:
        reached = {"violation": fit.optimality.kkt_violation, "tol": self.tol}
        if pool.should_stop():
            return Diagnostic("interrupted" if pool.interrupted else "max_time", reached | {"max_time": self.max_time})
        if 0 <= getattr(self, "max_iter", -1) <= fit.outcomes["steps"].max():
            return Diagnostic("max_iter", reached | {"max_iter": self.max_iter})
        return Diagnostic("no_hard_margin" if getattr(self, "C", 1) == np.inf else "rounding", reached)

    def _check_rows(self, X: Any, kernel: Any, *, reset: bool, pool: Pool | None = None) -> Rows:
        X = backend(self.backend).to_host(X)
        if kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if isinstance(kernel, str | Kernel):
            return check_rows(self, X, reset=reset, pool=pool)
        for name in ("n_features_in_", "feature_names_in_") * reset:  # Left by a fit with another kind of kernel.
            self.__dict__.pop(name, None)
        X = X.tocsr() if sp.issparse(X) else X if hasattr(X, "shape") else list(X)  # A function may take any objects.
        if not row_count(X):
            raise ValueError("Found input with 0 samples, while a minimum of 1 is required.")
        return X

    def _apply(self, method: Callable[[Model, Rows, Pool], Matrix], X: Any) -> Matrix:
        """Call a method of the fitted `Model` on validated rows."""
        if "model_" not in vars(self):
            check_is_fitted(self, "model_")
        if is_lazy(X):
            return blockwise(self, lambda twin, rows: twin._apply(method, rows), X)
        where = backend(self.backend)
        X = self._check_rows(X, self.model_.kernel, reset=False)
        with where.running():
            return method(where.place(self.model_), X, Pool(self.n_jobs))

    def _like_rows(self, values: Any) -> Any:
        """After a sparse fit, attributes are sparse too, in the interface that scikit-learn is set to."""
        if not sp.issparse(self.model_.support_vectors):
            return values
        return (sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix)(values)

    @property
    def support_(self) -> Matrix:
        """The support vectors' positions among the training rows."""
        return self.model_.support.astype(np.int32)

    @property
    def support_vectors_(self) -> Any:
        return self._like_rows(self.model_.support_vectors)

    @property
    def n_support_(self) -> Matrix:
        return self.model_.n_support.astype(np.int32)

    @property
    def dual_coef_(self) -> Any:
        """The signed multipliers, y * alpha."""
        return self._like_rows(self.model_.dual_coef)

    @property
    def intercept_(self) -> Vector:
        return self.model_.intercept

    @property
    def gamma_(self) -> float:
        """The kernel's gamma as a number: what "scale" or "auto" came to."""
        if not hasattr(self.model_.kernel, "gamma"):
            raise AttributeError("gamma_ is only available when the kernel has a gamma")
        return float(self.model_.kernel.gamma)

    @property
    def fit_status_(self) -> int:
        return int(not self.optimality_.converged)

    @property
    def coef_(self) -> Any:
        """The linear kernel's weights w, one row for each machine."""
        if not isinstance(self.model_.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        w, columns = self.model_.w
        coef = w.T.copy() if columns is None else sp.csr_array(w.T, copy=True)
        if columns is not None:
            coef = self._like_rows(
                sp.csr_array(
                    (coef.data, columns[coef.indices], coef.indptr), shape=(coef.shape[0], self.n_features_in_)
                )
            )
        (coef if columns is None else coef.data).flags.writeable = False
        return coef
