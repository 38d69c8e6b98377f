"""The LIBSVM commands against LIBSVM's own, as whole processes; and the reader against scikit-learn's.

    python benchmarks/libsvm.py [DATA_FOLDER]

It needs svm-train, svm-predict and svm-scale on the PATH. With no folder, it uses generated rows.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import best_time, generated, geometric_mean, load, print_header, print_row
from sklearn.datasets import load_svmlight_file

from dualsvm import read_libsvm_data, write_libsvm_data


def write_sets(folder):
    """Write each set as NAME and NAME.t, and return the names."""
    if folder is None:
        X, y = generated(20_000)
        sets = {"generated": [(X[part].round(6), np.sign(y[part])) for part in (slice(10_000), slice(10_000, None))]}
    else:
        X, y = load(folder, "ijcnn1_12col", form="raw")
        sets = {
            "a9a": [load(folder, name, form="sparse") for name in ("a9a", "a9a_test")],
            "ijcnn1": [(X.round(6), y)] * 2,
        }
    for name, (training, test) in sets.items():
        write_libsvm_data(name, *training)
        write_libsvm_data(f"{name}.t", *test)
    return list(sets)


def theirs(line):
    return subprocess.run(f"svm-{line}".split(), capture_output=True, text=True, check=True).stdout


def ours(line):
    command, *arguments = line.split()
    script = f"import sys; from dualsvm.libsvm.commands import {command} as main; sys.exit(main())"  # As pip writes it.
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True).stdout


def race(line, mine=None):
    """Our time, LIBSVM's time, and both outputs. The first run of ours may have to compile."""
    ours(mine or line)
    (our_time, our_text), (their_time, their_text) = (
        best_time(lambda: ours(mine or line), 3),
        best_time(lambda: theirs(line)),
    )
    return our_time, their_time, our_text, their_text


def main(folder):
    ratios = {}

    def report(job, name, our_time, their_time, agrees):
        ratios.setdefault(job, []).append(their_time / our_time)
        print_row(job, name, our_time, their_time, their_time / our_time, agrees)

    print_header("Job", "Data", "Ours (s)", "Peer (s)", "Speed-up", "Agreement")
    for name in write_sets(folder):
        *times, mine, peer = race(f"train {name} peer.model", f"train {name} our.model")
        report("train", name, *times, " and ".join(text.split("obj = ")[1].split(",")[0] for text in (mine, peer)))
        *times, _, _ = race(f"predict {name}.t peer.model peer.out", f"predict {name}.t peer.model our.out")
        report("predict", name, *times, Path("our.out").read_text() == Path("peer.out").read_text())
        *times, mine, peer = race(f"scale {name}")
        report("scale", name, *times, mine == peer)
        read_libsvm_data(name)
        (our_time, (X, _)), (their_time, (Z, _)) = (
            best_time(lambda reader=reader, name=name: reader(name))
            for reader in (read_libsvm_data, load_svmlight_file)
        )
        report("read", name, our_time, their_time, (X != Z).nnz == 0)
    print("\nGeometric means:", ", ".join(f"{job} {geometric_mean(values):.1f}" for job, values in ratios.items()))
    X, y = generated(300)
    write_libsvm_data("small", X, np.sign(y))
    lines = "train small", "predict small small.model out", "scale small"
    print("On 300 rows:", ", ".join(f"{line.split()[0]} {race(line)[0]:.2f} s" for line in lines))


if __name__ == "__main__":
    data = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else None
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(data)
