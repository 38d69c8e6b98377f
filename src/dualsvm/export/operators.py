"""What a `Predictor` computes, as ONNX's ordinary operators."""

import json
from typing import Any

import numpy as np
import scipy.sparse as sp
from onnx import helper

from dualsvm import __version__
from dualsvm.export.graph import Graph, Kind, Tensor, describe
from dualsvm.kernels.formulas import Kernel
from dualsvm.kernels.trace import trace
from dualsvm.model import pairs
from dualsvm.model.model import LEAST_PROBABILITY, LinearModel, Model
from dualsvm.model.numpy_gram import central_row, dense, shift, squared_norms
from dualsvm.model.predictor import Predictor
from dualsvm.rows import Matrix

OPSET = 17  # With IR_VERSION, what onnxruntime has run since 1.12.
IR_VERSION = 8
MAX_BYTES = 2**31 - 2**24  # Of the constants. A protocol buffer ends at 2 GB.
BLOCK_VALUES = 1 << 16  # In each tensor of a block of rows, so that they stay in the CPU's cache.
PRODUCT_ROWS = 16  # The fewest rows in a block, where the kernel is a matrix product. Wide rows want
ROWS_PER_FEATURE = 0.25  # this many more, since each block reads all the vectors again.
SPARSE_BELOW = 0.02  # The share of entries under which it pays to visit only those.
MAX_SPAN = 1000  # In widths of the kernel. Vectors that lie further apart lose too many digits in norms and products.


def write_model(predictor: Predictor, dtype: Any, coverage: float | None) -> Any:
    """The `onnx.ModelProto` of a compact predictor, whose input and exponentials have this type."""
    graph = Graph(dtype)
    model = predictor.model
    machines = Machines(graph, model, width_after_steps(predictor))
    outputs = _outputs(predictor)
    if coverage is not None:
        outputs["interval"] = float, (2,)

    def answer(X: Tensor) -> list[Tensor]:
        for step in predictor.steps:
            before = X
            X = step.formula(X if step.columns is None else X.take(step.columns, axis=1), graph)
        answers = [output.T for output in _answers(graph, predictor, machines.values(X))]
        if coverage is not None and (intervals := predictor.intervals):
            answers.append(intervals.formula(answers[0], before.take(intervals.columns, axis=1), coverage, graph))
        return answers

    width = predictor.n_features_in_
    most = max(1, min(machines.block_rows, 8 * BLOCK_VALUES // max(width, len(model.intercept))))
    results = graph.by_blocks(Tensor(graph, "X").astype(float), width, most, answer, list(outputs.values()))
    if predictor.classes_ is not None:
        labels = _labels(predictor.classes_)
        results[0] = graph.constant(labels)[results[0]]
        outputs["prediction"] = labels.dtype, ()
    named = [helper.make_node("Identity", [result.name], [name]) for result, name in zip(results, outputs)]
    if sum(len(constant.raw_data) for constant in graph.constants) > MAX_BYTES:
        raise ValueError("The model is larger than ONNX's limit of 2 GB. Use load_predictor, or max_support_vectors.")
    inputs = [describe("X", dtype, ["rows", width])]
    described = [describe(name, kind, ["rows", *shape]) for name, (kind, shape) in outputs.items()]
    whole = helper.make_graph(graph.preamble + graph.nodes + named, "dualsvm", inputs, described, graph.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        whole, producer_name="dualsvm", producer_version=__version__, ir_version=IR_VERSION, opset_imports=opsets
    )


def add_names(exported: Any, **names: Any) -> None:
    """Keep lists of names in the model's metadata, as JSON."""
    helper.set_model_props(
        exported, {key: json.dumps(list(map(str, value))) for key, value in names.items() if value is not None}
    )


def width_after_steps(predictor: Predictor) -> int:
    kept = [len(step.columns) for step in predictor.steps if step.columns is not None]
    return kept[-1] if kept else predictor.n_features_in_


def _labels(classes: Matrix) -> Matrix:
    labels = np.array(classes.tolist()) if classes.dtype.kind == "O" else classes
    if labels.dtype.kind not in "biufU":
        raise ValueError(f"ONNX's labels are numbers or strings, not {classes.dtype}. Encode the labels.")
    return labels.astype({"i": np.int64, "U": object}.get(labels.dtype.kind, labels.dtype.newbyteorder("=")))


def _outputs(predictor: Predictor) -> dict[str, Kind]:
    """The type of each output, and the shape of one of its rows. A label is still a position here."""
    model = predictor.model
    k = len(model.n_support)
    columns = k if k > 2 and not predictor.by_pair else len(model.intercept)
    values = float, (columns,) if columns > 1 else ()
    if predictor.classes_ is None:
        return {"prediction": values}
    outputs = {"prediction": (np.int64, ()), "decision": values}
    return outputs if model.calibration is None else outputs | {"probabilities": (float, (k,))}


def _answers(graph: Graph, predictor: Predictor, f: Tensor) -> list[Tensor]:
    """The `_outputs`, from the values of the machines. All have a column for each new row."""
    model = predictor.model
    if predictor.classes_ is None:
        return [f]
    k = len(model.n_support)
    one_vs_one = k > 2 and not (isinstance(model, LinearModel) and model.one_vs_rest)
    scores = f
    if one_vs_one and (predictor.break_ties or not predictor.by_pair):
        scores = pairs.class_scores(_votes(graph, f >= 0, k), _class_sums(graph, f, -f, k))
    decision = f if predictor.by_pair else scores
    chances = [] if model.calibration is None else [_probabilities(graph, model, f)]
    if model.predicts_most_probable:
        return [chances[0].argmax(axis=0), decision, *chances]
    by_scores = k > 2 and (predictor.break_ties or not one_vs_one)
    return [scores.argmax(axis=0) if by_scores else _winners(graph, model, f), decision, *chances]


def _winners(graph: Graph, model: Model, f: Tensor) -> Tensor:
    k = len(model.n_support)
    if k <= 2:
        return (f >= 0 if model.second_wins_at_zero else f > 0).astype(np.int64)
    if model.order is None:
        return _votes(graph, f > 0, k).argmax(axis=0)
    numbers, signs = pairs.reordered_pairs(model.order)
    listed = _votes(graph, f[numbers] * signs[:, None].astype(float) > 0, k).argmax(axis=0)
    return graph.constant(model.order)[listed]


def _class_sums(graph: Graph, for_first: Tensor, for_second: Tensor, k: int) -> Tensor:
    places = pairs.machine_table(k) + pairs.is_second(k) * (k * (k - 1) // 2)
    return graph.sum(graph.concatenate([for_first, for_second])[places], axis=1)


def _votes(graph: Graph, first_wins: Tensor, k: int) -> Tensor:
    wins = first_wins.astype(float)
    return _class_sums(graph, wins, 1 - wins, k)


def _probabilities(graph: Graph, model: Model, f: Tensor) -> Tensor:
    assert model.calibration is not None
    k = len(model.n_support)
    if isinstance(model, LinearModel) and model.has_softmax:
        A, B, floor = model.calibration.T[:, :, None]
        logits = -(A * (f if k > 2 else graph.concatenate([-f, f])) + B)
        odds = graph.exp(logits - graph.max(logits, axis=0))
        return floor + (1 - floor.sum()) * odds / graph.sum(odds, axis=0)
    positive = 1 / (1 + graph.exp(model.calibration[:, :1] * f + model.calibration[:, 1:]))
    positive = graph.minimum(graph.maximum(positive, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    if k == 2:
        return graph.concatenate([1 - positive, positive])
    if model.order is None:
        return _couple(graph, positive, k)
    numbers, signs = pairs.reordered_pairs(model.order)
    first_wins = graph.where(signs[:, None] > 0, positive[numbers], 1 - positive[numbers])
    return _couple(graph, first_wins, k)[model.order.argsort()]


def _couple(graph: Graph, r: Tensor, k: int) -> Tensor:
    """`pairs.couple`, with the rows along the last axis."""
    first, second = pairs.pair_classes(k)
    places = np.diag(len(first) + np.arange(k))
    places[first, second] = places[second, first] = np.arange(len(first))
    diagonal = _class_sums(graph, (1 - r) * (1 - r), r * r, k)
    Q = graph.concatenate([-r * (1 - r), diagonal])[places]
    unit = graph.constant(np.eye(k)[:, :, None])

    def sweep(_: Tensor, p: Tensor) -> list[Tensor]:
        Qp = graph.sum(Q * p, axis=1)
        pQp = graph.sum(p * Qp, axis=0)
        unsettled = (graph.max(abs(Qp - pQp), axis=0) >= pairs.COUPLING_TOLERANCE / k).astype(float)

        def move(i: Tensor, p: Tensor, Qp: Tensor, pQp: Tensor) -> list[Any]:
            step = unsettled * (pQp - Qp[i]) / diagonal[i]
            shrink = 1 / (1 + step)
            pQp = (pQp + step * (step * diagonal[i] + 2 * Qp[i])) * shrink * shrink
            return [np.True_, (p + step * unit[i]) * shrink, (Qp + step * Q[i]) * shrink, pQp]

        return [graph.max(unsettled, axis=0) > 0, graph.repeat(k, move, p, Qp, pQp)[0]]

    return graph.repeat(max(pairs.COUPLING_SWEEPS, k), sweep, 0 * diagonal + 1 / k)[0]


class Machines:
    """Writes a model's values f for a block of rows of this width, and says how many rows a block should have."""

    def __init__(self, graph: Graph, model: Model, width: int) -> None:
        self.graph = graph
        self.model = model
        self.width = width
        self.block_rows = BLOCK_VALUES // max(1, len(model.support))
        vectors = model.support_vectors
        if not isinstance(model.kernel, Kernel) or not len(model.support):
            return
        self.trace = trace(model.kernel)
        self.centre = central_row(vectors) if model.kernel.stationary else 0 * vectors[:1]
        self.shifted = shift(vectors, self.centre)
        self.norms = squared_norms(self.shifted)
        if sp.issparse(vectors) and vectors.nnz < SPARSE_BELOW * len(model.support) * width:
            self.sums = self._sums_over_entries
            self.block_rows = PRODUCT_ROWS
        elif model.kernel.dot_product or (model.kernel.euclidean and self._may_expand()):
            self.sums = self._sums_by_product
            self.block_rows = max(self.block_rows, PRODUCT_ROWS + int(ROWS_PER_FEATURE * width))
        else:
            self.sums = self._sums_of_terms
            self.block_rows //= width

    def values(self, X: Tensor) -> Tensor:
        """A row for each machine, and a column for each row of `X`."""
        model = self.model
        if isinstance(model, LinearModel):
            w, columns = model.w
            sums = ((X if columns is None else X.take(columns, axis=1)) @ dense(w)).T
        elif not len(model.support):
            sums = 0 * X.take(np.array([0]), axis=1).T
        else:
            sums = self._weighted(self._kernel_values(X))
        return sums + model.intercept[:, None]

    def _weighted(self, K: Tensor) -> Tensor:
        graph = self.graph
        model = self.model
        if len(model.dual_coef) == len(model.intercept):
            return (K @ model.dual_coef.T).T
        # Each class's vectors serve only k - 1 of the machines.
        k = len(model.n_support)
        blocks = graph.apply("Split", K, model.n_support, axis=1, outputs=k)
        coefficients = np.split(model.dual_coef, model.n_support.cumsum()[:-1], axis=1)
        halves = graph.concatenate([block @ coef.T for block, coef in zip(blocks, coefficients)], axis=1).T
        first, second = pairs.machine_table(k).ravel().argsort(kind="stable").reshape(-1, 2).T
        return halves[first] + halves[second]

    def _kernel_values(self, X: Tensor) -> Tensor:
        """A row for each row of `X`, and a column for each support vector."""
        graph = self.graph
        kernel = self.model.kernel
        if not isinstance(kernel, Kernel):
            return X.take(self.model.support, axis=1)
        norms = (graph.sum(X * X, axis=1, keepdims=True), self.norms) if kernel.uses_norms else (None, None)
        sums = self.sums(X)
        if kernel.euclidean and self.trace.formula.uses("sqrt", "log"):
            sums = graph.maximum(sums, 0)  # A distance may have rounded to below 0.
        K = self.trace.formula.run([sums, *norms], self.trace.constants, graph)
        return K if isinstance(K, Tensor) else 0 * sums + K  # As with degree 0.

    def _term(self, x: Any, z: Any) -> Any:
        return self.trace.term.run([x, z], self.trace.constants, self.graph)

    def _may_expand(self) -> bool:
        """Whether the kernel is still near its peak at 1 / MAX_SPAN of the vectors' span."""
        peak, near = self.model.kernel.formula(np.array([0, self.norms.max() / MAX_SPAN**2]), np)
        return bool(abs(peak - near) <= 0.1 * abs(peak))

    @property
    def _rounding(self) -> float:
        """Norms are shrunk by this share, so that a row's distance from an equal vector is 0 and not noise."""
        return (2 * self.width**0.5 + 8) * float(np.finfo(float).eps)

    def _sums_by_product(self, X: Tensor) -> Tensor:
        graph = self.graph
        Z = graph.constant(dense(self.model.support_vectors).T)
        if self.model.kernel.dot_product:
            return X @ Z
        centre = dense(self.centre)
        X = X - centre
        norms = graph.sum(X * X, axis=1, keepdims=True)
        # |x - z|^2 = [x, |x|^2, 1].[-2 z, 1, |z|^2], all in one product.
        extra = (1 - self._rounding) * np.stack([np.ones(len(self.norms)), self.norms])
        with graph.on_loading():
            augmented = graph.concatenate([-2 * (Z - centre.T), extra])
        return graph.concatenate([X, norms, 0 * norms + 1], axis=1) @ augmented

    def _sums_of_terms(self, X: Tensor) -> Tensor:
        Z = self.graph.constant(dense(self.model.support_vectors).T)
        return self.graph.sum(self._term(X.new_axis(2), Z), axis=1)

    def _sums_over_entries(self, X: Tensor) -> Tensor:
        """First as if each vector were zero; then each of its entries puts that right."""
        graph = self.graph
        kernel = self.model.kernel
        Z = self.shifted.tocoo()
        X = (X - dense(self.centre) if self.centre.nnz else X).T
        zero = graph.constant(0.0)
        against_zero = graph.sum(self._term(X, zero), axis=0, keepdims=True)
        there = X[Z.col.astype(np.int64)]
        changes = self._term(there, graph.constant(Z.data[:, None]))
        if not kernel.dot_product:
            changes = changes - self._term(there, zero)
        start = against_zero - self._rounding * against_zero + np.zeros((Z.shape[0], 1))
        return graph.apply("ScatterND", start, Z.row[:, None].astype(np.int64), changes, reduction="add").T
