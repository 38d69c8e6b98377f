"""An evaluation as rows of text, for the terminal and for the report alike."""

from collections import Counter
from typing import Any

from dualsvm.tables.evaluation import Evaluation

MOST_CLASSES = 30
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


def figure(x: float | None, form: str = ".1%") -> str:
    """A score, which may be undefined. Millions keep all their digits.

    >>> figure(0.25), figure(None), figure(1234567.8, ",.6g")
    ('25.0%', '-', '1,234,568')
    """
    return "-" if x is None else format(x, ",.0f" if form == ",.6g" and 1e6 <= abs(x) < 1e15 else form)


def score_rows(found: Evaluation) -> list[list[str]]:
    """Each score's name, the model's figure, its interval and the baseline's figure."""
    rows = []
    for score, (name, form) in SCORES.items():
        if score in found.metrics:
            interval = " to ".join(figure(end, form) for end in found.metrics.get(f"{score}_interval") or ())
            rows.append([name, figure(found.metrics[score], form), interval, figure(found.baseline[score], form)])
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
