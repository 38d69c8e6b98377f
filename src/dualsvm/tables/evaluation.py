"""Scores on rows that a model has not seen, beside those of a model that knows nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.tables.messages import count, quote
from dualsvm.tables.options import Task

Z = 1.959963984540054  # Intervals cover 95%.
FEWEST = 5  # Test rows that can show anything.
RANKS_WELL = 0.7  # An AUC that is worth having.
LOPSIDED = 2 / 3  # The share of the majority class from which the others may be too rare to be answered.
MOST_CLASSES = 30  # That a summary lists.
# The name and the format of each score.
SCORES = {
    "accuracy": ("Accuracy", ".1%"),
    "balanced_accuracy": ("Balanced accuracy", ".1%"),
    "auc": ("AUC", ".3f"),
    "r2": ("R2", "z.3f"),
    "mae": ("MAE", ",.6g"),
    "rmse": ("RMSE", ",.6g"),
    "outlier_share": ("Flagged", ".1%"),
}
_TOO_FEW = "The test rows are too few, or too alike, to show that the model beats the baseline."


@dataclass(frozen=True)
class Evaluation:
    """`metrics` and `baseline` have the same keys and plain JSON values. A score that is undefined is None.

    >>> found = evaluate_classes(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), None, ["no", "yes"], majority=0)
    >>> found.metrics["accuracy"], found.baseline["accuracy"], found.beats_baseline
    (0.75, 0.5, False)
    """

    task: Task
    rows: int
    metrics: dict[str, Any]
    baseline: dict[str, Any]
    beats_baseline: bool | None  # Only if the lower end of the interval does. None where there is no target.
    verdict: str  # The same, as a plain sentence.
    labels: list[Any] = field(default_factory=list)  # The order of the confusion matrix: truth down, answers across.

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {**vars(self), "rows": {"test": self.rows}}


class HeldOut(NamedTuple):
    """A model's answers for rows that it had not seen.

    `truth` and `answers` are positions among the labels, or numbers in the user's units; for outliers, `answers` flags
    them. `scores` ranks the rows: for the second of two classes, or with a column for each of more.

    >>> HeldOut(np.array([2, 3]), np.array([0, 1]), np.array([0, 0]), None).answers
    array([0, 0])
    """

    rows: Index  # Their numbers in the file.
    truth: Any
    answers: Matrix
    scores: Matrix | None

    @classmethod
    def joined(cls, parts: Iterable["HeldOut"]) -> "HeldOut":
        """The parts, end to end."""
        fields: list[Any] = [None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts)]
        return cls(*fields)


def evaluate_classes(
    y: Index,
    answers: Index,
    scores: Matrix | None,
    labels: Sequence[Any],
    majority: int,
    groups: Index | None = None,
    folds: Index | None = None,
    balanced: bool = False,
) -> Evaluation:
    """Judge `answers` against always answering the class that was the `majority` in training.

    The intervals count `groups`, if the rows come in groups. A `balanced` model is judged by balanced accuracy.
    Each of the `folds` had a model of its own, whose scores have their own scale, so it has its own AUC.
    """
    metrics = _class_metrics(y, answers, labels, groups)
    metrics["auc"] = None if scores is None else _auc_of_folds(y, scores, folds)
    baseline = _class_metrics(y, np.full(len(y), majority), labels, groups)
    baseline["auc"] = None if metrics["auc"] is None else 0.5
    score = "balanced_accuracy" if balanced else "accuracy"
    beats, verdict = _verdict(metrics, baseline, score, f"the majority class, {quote(labels[majority])}")
    if beats and len(y) < FEWEST:  # The baseline may score nothing at all on so few.
        beats = False
        verdict = _TOO_FEW
    commonest = int(np.bincount(y).argmax())
    if beats and not balanced and (share := np.mean(y == commonest)) >= metrics["accuracy_interval"][0]:
        verdict += f" But these rows are unlike the training rows: {share:.1%} of them are {quote(labels[commonest])}."
    is_lopsided = len(y) >= 100 and baseline["accuracy"] >= LOPSIDED
    if not beats and not balanced and is_lopsided and (metrics["auc"] or 0) >= RANKS_WELL:
        verdict += f" Yet it ranks the rows (AUC {metrics['auc']:.2f}): to find a rare class, give --balanced."
    return Evaluation("classification", len(y), metrics, baseline, beats, verdict, list(labels))


def evaluate_numbers(y: Vector, answers: Vector, mean: float, groups: Index | None = None) -> Evaluation:
    """Judge `answers` against always answering the training `mean`. The interval counts `groups`, if there are any.

    >>> y = np.arange(50.0)
    >>> found = evaluate_numbers(y, y + 1, mean=24.5)
    >>> found.metrics["mae"], found.baseline["r2"], found.beats_baseline
    (1.0, 0.0, True)
    """
    metrics, baseline = (_number_metrics(y, guess, groups) for guess in (answers, np.full(len(y), mean)))
    beats, verdict = _verdict(metrics, baseline, "r2", f"the mean, {mean:,.6g}")
    if beats and metrics["r2"] <= 0:
        verdict += " But these rows are unlike the training rows, and it explains none of their own variation."
    return Evaluation("regression", len(y), metrics, baseline, beats, verdict)


def evaluate_outliers(flagged: Matrix, nu: float, groups: Index | None = None) -> Evaluation:
    """With no target there is no truth: compare the share of new rows that is flagged with the share asked for.

    >>> evaluate_outliers(np.arange(100) < 4, nu=0.05).metrics["outlier_share"]
    0.04
    """
    low, high = _share_interval(flagged, groups)
    metrics = {"outlier_share": float(flagged.mean()), "outlier_share_interval": [low, high]}
    baseline = {"outlier_share": nu, "outlier_share_interval": [nu, nu]}
    verdict = (
        f"The model flags {flagged.sum():,} of {count(len(flagged), 'row')} as outliers,"
        f" {'clearly' if low > nu else 'not clearly'} more than the {nu:.1%} that it may flag in training."
        " With no target, nothing shows if it is right."
    )
    return Evaluation("outliers", len(flagged), metrics, baseline, None, verdict)


def wilson(hits: float, n: int) -> list[float]:
    """The 95% interval for a share (Wilson, 1927), which holds up near 0 and 1 and on few rows.

    >>> np.round(wilson(81, 263), 4).tolist()
    [0.2553, 0.3662]
    """
    centre = hits + Z**2 / 2
    half = Z * (hits * (n - hits) / n + Z**2 / 4) ** 0.5
    return [0.0 if hits == 0 else (centre - half) / (n + Z**2), 1.0 if hits == n else (centre + half) / (n + Z**2)]


def _share_interval(is_hit: Matrix, groups: Index | None) -> list[float]:
    """The rows of a group may all be right or all wrong, so together they are worth one."""
    n = len(is_hit) if groups is None else len(np.unique(groups))
    return wilson(float(is_hit.mean()) * n, n)


def _balanced_accuracy(y: Index, answers: Index, groups: Index | None) -> tuple[float, list[float]]:
    """The mean recall, and its interval from those of the recalls, added as variances are (Newcombe, 1998)."""
    members = np.split(np.argsort(y, kind="stable"), np.unique(y, return_counts=True)[1].cumsum()[:-1])
    hits = [(answers[rows] == y[rows], None if groups is None else groups[rows]) for rows in members]
    recalls = np.array([is_hit.mean() for is_hit, _ in hits])
    below, above = np.linalg.norm([_share_interval(*hit) for hit in hits] - recalls[:, None], axis=0) / len(hits)
    return float(recalls.mean()), [float(recalls.mean() - below), float(recalls.mean() + above)]


def _verdict(metrics: dict[str, Any], baseline: dict[str, Any], score: str, answer: str) -> tuple[bool, str]:
    if metrics[f"{score}_interval"] is None:
        return False, _TOO_FEW
    ours = metrics[score]
    low = metrics[f"{score}_interval"][0]
    theirs = baseline[score]
    name, form = SCORES[score]
    figures = f"{name if score == 'r2' else name.lower()} {ours:{form}} against {theirs:{form}}"
    if low > theirs:
        return True, f"The model beats always answering {answer}: {figures}."
    luck = f", but it could be as low as {low:{form}}" if ours > theirs else ""
    return False, f"The model is no better than always answering {answer}: {figures}{luck}."


def _class_metrics(y: Index, answers: Index, labels: Sequence[Any], groups: Index | None) -> dict[str, Any]:
    k = len(labels)
    balanced, balanced_interval = _balanced_accuracy(y, answers, groups)
    confusion = np.bincount(y.astype(np.intp) * k + answers, minlength=k * k).reshape(k, k)
    right = confusion.diagonal()
    actual = confusion.sum(1)
    answered = confusion.sum(0)
    classes = [
        {"label": label, "precision": _ratio(r, b), "recall": _ratio(r, a), "f1": _ratio(2 * r, a + b), "rows": a}
        for label, r, a, b in zip(labels, right.tolist(), actual.tolist(), answered.tolist())
    ]
    return {
        "accuracy": float(right.sum() / len(y)),
        "accuracy_interval": _share_interval(y == answers, groups),
        "balanced_accuracy": balanced,
        "balanced_accuracy_interval": balanced_interval,
        "classes": classes,
        "confusion": confusion.tolist(),
    }


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _auc_of_folds(y: Index, scores: Matrix, folds: Index | None) -> float | None:
    """The mean over the folds. But if most hold one class, as with a few subjects, the rest would stand for all."""
    parts = [] if folds is None else [folds == k for k in np.unique(folds)]
    areas = [auc for rows in parts if (auc := _auc(y[rows], scores[rows])) is not None]
    return float(np.mean(areas)) if 2 * len(areas) > len(parts) else _auc(y, scores)


def _auc(y: Index, scores: Matrix) -> float | None:
    """The chance that a row of a class scores above a row of another, averaged over the classes. Ties count half."""
    areas = []
    for c, score in [(1, scores)] if scores.ndim == 1 else enumerate(scores.T):
        inside = score[y == c]
        outside = np.sort(score[y != c])
        if len(inside) and len(outside):
            below = np.searchsorted(outside, inside, "left") + np.searchsorted(outside, inside, "right")
            areas.append(below.mean() / (2 * len(outside)))
    return float(np.mean(areas)) if areas else None


def _number_metrics(y: Vector, answers: Vector, groups: Index | None) -> dict[str, Any]:
    errors = answers - y
    spread = y - y.mean()
    varies = y.min() < y.max()
    group = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    return {
        "r2": float(1 - errors @ errors / (spread @ spread)) if varies else None,
        "r2_interval": _r2_interval(spread, errors, group) if varies and group.max() + 1 >= FEWEST else None,
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.mean(errors**2))),
    }


def _r2_interval(y: Vector, errors: Vector, group: Index) -> list[float]:
    """The percentile bootstrap of groups. Many are drawn as 1000 random lots, which gives the same for far less."""
    rng = np.random.default_rng(0)
    lot = (rng.permutation(group.max() + 1) % 1000)[group]
    sums = np.column_stack([np.bincount(lot, term) for term in (np.ones(len(y)), y, y**2, errors**2)])
    n, total, squares, wrong = (rng.multinomial(len(sums), np.full(len(sums), 1 / len(sums)), 1000) @ sums).T
    spread = squares - total**2 / n
    varies = spread > 1e-12 * (y @ y)
    return np.quantile(1 - wrong[varies] / spread[varies], [0.025, 0.975]).tolist()


def figure(x: float | None, form: str = ".1%") -> str:
    """A score, which may be undefined. Millions keep all their digits.

    >>> figure(0.25), figure(None), figure(1234567.8, ",.6g")
    ('25.0%', '-', '1,234,568')
    """
    return "-" if x is None else format(x, ",.0f" if form == ",.6g" and 1e6 <= abs(x) < 1e15 else form)


def score_rows(found: Evaluation, linear: Evaluation | None = None) -> list[list[str]]:
    """Each score's name, the model's figure, its interval, a `linear` model's figure if any, and the baseline's."""
    rows = []
    for score, (name, form) in SCORES.items():
        if score in found.metrics:
            interval = " to ".join(figure(end, form) for end in found.metrics.get(f"{score}_interval") or ())
            rivals = [
                figure(metrics[score], form) for metrics in (linear and linear.metrics, found.baseline) if metrics
            ]
            rows.append([name, figure(found.metrics[score], form), interval, *rivals])
    return rows


def class_rows(classes: list[dict[str, Any]], names: list[str]) -> list[list[str]]:
    """Each class's name, precision, recall, F1 and rows. Of many classes, only the worst."""
    worst = sorted(sorted(range(len(classes)), key=lambda i: classes[i]["f1"] or 0)[:MOST_CLASSES])
    scores = "precision", "recall", "f1"
    return [[names[i], *(figure(classes[i][score]) for score in scores), f"{classes[i]['rows']:,}"] for i in worst]


def commonest_errors(confusion: list[list[int]], most: int) -> list[tuple[tuple[int, int], int]]:
    """The true class and the answer, with the number of rows.

    >>> commonest_errors([[9, 1], [4, 7]], 1)
    [((1, 0), 4)]
    """
    errors = {(i, j): n for i, row in enumerate(confusion) for j, n in enumerate(row) if i != j and n}
    return Counter(errors).most_common(most)
