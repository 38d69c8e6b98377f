"""A model on its way out: whole processes against scikit-learn's, and our ONNX graph against skl2onnx's.

python benchmarks/deploy.py [DATA_FOLDER]
"""

import os
import subprocess
import sys
import tempfile
import time

import joblib
import numpy as np
from common import best_time, generated, load, print_header, print_row
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import dualsvm

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
FIT = """from sklearn.datasets import load_iris
from {} import SVC
X, y = load_iris(return_X_y=True)
SVC().fit(X, y).predict(X)"""
SERVE = "import {}; {}.predict([[5.0, 3.0, 1.5, 0.2]])"


def process_time(script, repeats=5, **environment):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | environment)
        times.append(time.perf_counter() - start)
    return min(times)


def processes(folder):
    model = dualsvm.SVC().fit(*load_iris(return_X_y=True))
    dualsvm.save(model, ours := os.path.join(folder, "iris.dsvm"))
    joblib.dump(dualsvm.to_sklearn(model), theirs := os.path.join(folder, "iris.joblib"))
    peer = process_time(FIT.format("sklearn.svm"))
    races = {
        "fit iris, first ever": (process_time(FIT.format("dualsvm"), 1, NUMBA_CACHE_DIR=folder), peer),
        "fit iris, later": (process_time(FIT.format("dualsvm"), NUMBA_CACHE_DIR=folder), peer),
        "load and answer one row": (
            process_time(SERVE.format("dualsvm", f"dualsvm.load_predictor({ours!r})")),
            process_time(SERVE.format("joblib", f"joblib.load({theirs!r})")),
        ),
    }
    print_header("Process", "dualsvm, s", "scikit-learn, s", "Share of its time")
    for name, (seconds, peer_seconds) in races.items():
        print_row(name, seconds, peer_seconds, seconds / peer_seconds)


def graph_jobs(folder):
    X, target = generated(10_000)
    yield "generated", dualsvm.SVC(gamma=0.05), X, target > 0
    if folder:
        yield "letter", dualsvm.SVC(C=10), *load(folder, "letter", 10_000)
        yield "ijcnn1", dualsvm.SVC(C=10), *load(folder, "ijcnn1_12col", 20_000)
        yield "skin", dualsvm.SVC(C=10), *load(folder, "skin", 100_000)
        yield "fashion", dualsvm.SVC(C=10), *load(folder, "fashion_mnist", 6000, "raw")
        yield "poly, pendigits", dualsvm.SVC(kernel="poly", coef0=1), *load(folder, "pendigits")
        X, target = load(folder, "california_housing", 10_000)
        yield "SVR, california", dualsvm.SVR(C=10), X, scale(target)


def graphs(folder):
    import onnxruntime
    import skl2onnx

    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1  # skl2onnx's operator would use no more.

    def race(exported, rows, expected):
        session = onnxruntime.InferenceSession(exported.SerializeToString(), one_thread, ["CPUExecutionProvider"])
        seconds, answers = best_time(lambda: session.run(None, {"X": rows}), 0.5)
        return seconds, np.count_nonzero(np.abs(answers[0].ravel() - expected) > 1e-3)

    titles = "skl2onnx, ms", "float32: times as fast", "float64: times as fast", "Other answers in each"
    print_header("5,000 rows in onnxruntime", *titles)
    for name, model, X, y in graph_jobs(folder):
        rows = X[:5000].astype(np.float32)
        expected = model.fit(X[5000:], y[5000:].astype(float)).predict(rows)
        twin = dualsvm.to_sklearn(model)
        options = {"zipmap": False} if hasattr(twin, "classes_") else None
        races = [race(skl2onnx.to_onnx(twin, rows[:1], options=options), rows, expected)]
        races += [race(dualsvm.to_onnx(model, dtype=dtype), rows.astype(dtype), expected) for dtype in "fd"]
        (peer, single, double), differences = zip(*races)
        print_row(name, 1e3 * peer, peer / single, peer / double, ", ".join(map(str, differences)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        processes(scratch)
    print()
    graphs(sys.argv[1] if sys.argv[1:] else None)
