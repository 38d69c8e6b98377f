"""What the kernel estimators share: the way through a fit and a prediction, and the fitted attributes."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators.parameters import Estimator, check_parameters
from dualsvm.estimators.validation import (
    all_or_nothing,
    as_sklearn_csr,
    check_rows,
    check_square,
    check_weights,
    forget,
)
from dualsvm.gram import backend
from dualsvm.gram.dask import as_array, is_lazy, stand_in
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model.model import Model
from dualsvm.rows import Matrix, Rows, Vector, row_count
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.tasks import Settings
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit, make_kernel

KERNEL_ATTRIBUTES = [
    *("support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "coef_", "gamma_"),
    *("optimality_", "fit_status_", "n_iter_", "model_", "shape_fit_"),
]


class KernelEstimator(Estimator):
    """A subclass stores its parameters and gives `_train`. All that was learned is in `model_`."""

    model_: Model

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
            check_square(X, self.kernel)
            weight = check_weights(where.to_host(sample_weight), row_count(X))
            if sample_weight is None and self._limit:
                weight = np.broadcast_to(1.0, len(weight))  # A limit is for rows so many that each vector counts.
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
        self.model_ = fit.model
        self.optimality_ = fit.optimality
        self.shape_fit_ = getattr(X, "shape", (row_count(X),))
        steps = fit.outcomes["steps"]
        self.n_iter_ = steps.astype(np.int32) if len(fit.model.n_support) > 1 or len(steps) > 1 else int(steps[0])

    def _settings(self) -> Settings:
        return Settings(
            float(self.tol), int(self.max_iter), self.shrinking, self.cache_size, self.verbose, self.backend
        )

    def _previous(self) -> Model | None:
        """The model to start from."""
        previous = vars(self).get("model_") if self.warm_start else None
        if previous is not None and previous.restricted and self.max_support_vectors is None:
            return None  # Its coefficients are not multipliers.
        return previous

    @property
    def _limit(self) -> int | None:
        return getattr(self, "max_support_vectors", None)

    def _limited(self, fit: Callable[..., Fit], limited: Callable[..., Fit]) -> Callable[..., Fit]:
        """The one of two training functions that `max_support_vectors` calls for."""
        return fit if self._limit is None else functools.partial(limited, int(self._limit))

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
        if reset:  # A fit with another kind of kernel may have left them.
            forget(self, "n_features_in_", "feature_names_in_")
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
        """After a sparse fit, attributes are sparse too."""
        return as_sklearn_csr(values) if sp.issparse(self.model_.support_vectors) else values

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
        if columns is None:
            coef = w.T.copy()
            coef.flags.writeable = False
            return coef
        used = sp.csr_array(w.T, copy=True)
        shape = used.shape[0], self.n_features_in_
        coef = as_sklearn_csr(sp.csr_array((used.data, columns[used.indices], used.indptr), shape=shape))
        coef.data.flags.writeable = False
        return coef


def blockwise(estimator: Any, method: Callable[[Any, Any], Any], X: Any) -> Any:
    """`method(estimator, X)` for a Dask array or frame: a task for each block of rows, which runs when asked for."""
    import dask

    check_is_fitted(estimator, "model_")
    example = method(estimator, stand_in(X))  # A wrong width or wrong names fail now, not in some later task.
    twin = copy.copy(estimator)  # A later fit must not change the answer.
    forget(twin, "feature_names_in_")
    twin.n_jobs = 1  # Dask already runs one task on each thread.
    X = as_array(X)
    return X.map_blocks(
        functools.partial(_answer, method, example[:0]),
        dask.delayed(twin, pure=False, traverse=False),
        chunks=(X.chunks[0], *example.shape[1:]),
        drop_axis=1 if example.ndim == 1 else None,
        meta=example[:0],
    )


def _answer(method: Callable[[Any, Any], Any], nothing: Any, rows: Any, estimator: Any) -> Any:
    return method(estimator, rows) if rows.shape[0] else nothing
