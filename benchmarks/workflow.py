"""What surrounds a fit: saving and loading, explanations, the report, and `dualsvm` as a whole process.

    python benchmarks/workflow.py

The peers are joblib on scikit-learn's model, and a script of pandas and scikit-learn that is told each column's kind.
Nothing else explains a fit, so `explain` runs against the least that it must compute: scikit-learn's
`decision_function` on the training rows. The rows are generated.
"""

import os
import subprocess
import sys
import tempfile

import joblib
import numpy as np
import scipy.sparse as sp
from common import best_time, generated, print_header, print_row
from sklearn import svm
from tables import mixed

import dualsvm
from dualsvm.explanation.report import write_report
from dualsvm.runtime.files import atomic

TRAIN = """
import joblib, pandas as pd
from sklearn import compose, impute, metrics, model_selection, pipeline, preprocessing, svm
X = pd.read_csv("train.csv")
X["day"], y = pd.to_datetime(X["day"]).astype("int64"), X.pop("y")
X, test, y, truth = model_selection.train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
numbers = pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
groups = [name for name in X if name.startswith("group")]
encoding = preprocessing.OneHotEncoder(), groups
cleaning = compose.make_column_transformer(encoding, remainder=numbers, sparse_threshold=0)
model = pipeline.make_pipeline(cleaning, svm.SVC()).fit(X, y)
print(metrics.classification_report(truth, model.predict(test)))
print(metrics.roc_auc_score(truth, model.decision_function(test)))
joblib.dump(model, "peer.joblib")
"""
PREDICT = """
import joblib, pandas as pd
X = pd.read_csv("train.csv")
X["day"] = pd.to_datetime(X["day"]).astype("int64")
pd.DataFrame({"prediction": joblib.load("peer.joblib").predict(X)}).to_csv("peer.csv")
"""


def race(job, size, ours, theirs=None, seconds=0.1):
    ours()  # It may have to compile.
    our_time = best_time(ours, seconds)[0]
    if theirs is None:
        return print_row(job, size, our_time, "", "")
    their_time = best_time(theirs, seconds)[0]
    print_row(job, size, our_time, their_time, their_time / our_time)


def problems():
    """A title, rows and labels."""
    X, y = generated(150, 4)
    yield "150 x 4", X, y > 0
    X, y = generated(5000)
    yield "5,000 x 20", X, y > 0
    yield "2,000 x 20, 20 classes", X[:2000], y[:2000].argsort().argsort() // 100
    X, y = generated(1500, 1000)
    yield "1,500 x 1,000", X, y > 0
    yield "1,500 x 50,000, sparse", sp.random(1500, 50_000, 0.002, "csr", rng=0), y > 0


def dump_safely(model, path):
    """What joblib needs to survive a crash or a power cut, as our file does."""
    with atomic(path) as file:
        joblib.dump(model, file)


def in_python(title, X, y):
    ours, theirs = dualsvm.SVC().fit(X, y), svm.SVC().fit(X, y)
    race("save", title, lambda: dualsvm.save(ours, "ours"), lambda: joblib.dump(theirs, "theirs"))
    race("save, both flushed to disk", title, lambda: dualsvm.save(ours, "ours"), lambda: dump_safely(theirs, "theirs"))
    race("load", title, lambda: dualsvm.load("ours"), lambda: joblib.load("theirs"))
    assert np.array_equal(dualsvm.load("ours").predict(X[:100]), ours.predict(X[:100]))
    race("explain", title, lambda: str(dualsvm.explain(ours, X, y)), lambda: theirs.decision_function(X))
    found = dualsvm.explain(ours, X, y)
    assert found.optimal
    race("why", title, lambda: str(found.why(X[:1])))


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def as_processes(rows):
    size = f"{rows:,} mixed rows"
    mixed(rows).write_csv("train.csv")
    for line, peer in (
        ("train train.csv --target y --kernel rbf --no-refit --model model", TRAIN),
        ("predict model train.csv --out out.csv", PREDICT),
        ("explain model train.csv", None),
    ):
        words = line.split()
        race(f"`dualsvm {words[0]}`", size, python("-m", "dualsvm", *words), peer and python("-c", peer), seconds=1)
    run = dualsvm.tables.train("train.csv", "y")
    race("report", size, lambda: write_report(run, "report.html"))


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print_header("Job", "Data", "Ours (s)", "Peer (s)", "Speed-up")
        for problem in problems():
            in_python(*problem)
        for rows in (300, 20_000):
            as_processes(rows)
