"""Race the kernel estimators against their peers, check that the answers agree, and print the tables.

    python benchmarks/kernel.py [DATA_FOLDER] [--sets rbf family small ...] [--baseline SRC] [--json FILE]

With no folder it runs on bundled and generated data. `--baseline` names the `src` folder of another checkout, which
then runs in the same race.
"""

import argparse
import importlib
import json
import multiprocessing
import re
import sys
import warnings
from pathlib import Path

import numpy as np
from common import best_time, geometric_mean, peers, print_header, print_row
from jobs import built_in_sets, public_sets


def measure(module, name, parameters, X, y, seconds, source, pipe):
    """In a process of its own, so that no library's threads disturb another's."""
    warnings.simplefilter("ignore")
    sys.path[:0] = [source] if source else []
    model = getattr(importlib.import_module(module), name)(cache_size=2000, **parameters)
    count = 5000 if len(np.unique(y)) < 200 or name.endswith("SVR") else 100  # Each row meets every pair of classes.
    new = X[np.arange(count) % X.shape[0]]
    if module == "dualsvm":
        model.fit(X, y).predict(new)  # Compiled code is loaded once in a process.
        model.predict(new[:1])
    pipe.send("warm")
    fit, _ = best_time(lambda: model.fit(X, y), seconds)
    pipe.send("fitted")
    predict, answers = best_time(lambda: model.predict(new), seconds / 3)
    one_row, _ = best_time(lambda: model.predict(new[:1]), seconds / 30)
    assert module != "dualsvm" or model.optimality_.converged
    pipe.send({"fit": fit, "predict": predict, "one row": one_row, "answers": answers})


def run(module, name, parameters, X, y, seconds, patience=None, source=None):
    """The measurements, or None if one fit outlasts `patience`."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=measure, args=(module, name, parameters, X, y, seconds, source, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return ours.recv() and ours.recv() if ours.poll(patience) else None
    finally:
        process.kill()


def race(name, parameters, X, y, seconds, rivals, baseline):
    """Our times, the best of the peers' with its name, and how far the predictions differ."""
    ours, results = run("dualsvm", name, parameters, X, y, seconds), {}
    order = sorted(peers().items(), key=lambda peer: (peer[0] == "intelex") != isinstance(X, np.ndarray))
    for peer, module in order:
        # A peer that is slow, and slower than the other, is not waited for.
        patience = max(20, *(result["fit"] for result in results.values())) if results else None
        if (
            peer in rivals
            and hasattr(module, name)
            and (result := run(module.__name__, name, parameters, X, y, seconds, patience))
        ):
            results[peer] = result
    fastest = min(results, key=lambda peer: results[peer]["fit"])
    theirs = results.get("scikit-learn", results[fastest])["answers"]
    differ = np.mean(np.abs(ours["answers"] - theirs) > 0.05 if name.endswith("SVR") else ours["answers"] != theirs)
    # A sigmoid kernel has many stationary points, and solvers may end at different ones.
    assert differ < 0.02 or parameters.get("kernel") == "sigmoid", f"{differ:.1%} of the predictions differ"
    ratios = {
        step: min(result[step] for result in results.values()) / ours[step] for step in ("fit", "predict", "one row")
    }
    before = run("dualsvm", name, parameters, X, y, seconds, source=baseline)["fit"] if baseline else np.nan
    ratios["baseline"] = before / ours["fit"]
    return {"ours": ours["fit"], "peer": fastest, "theirs": results[fastest]["fit"], "differ": differ, **ratios}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--jobs", default="", help="only those whose names match this regular expression")
    parser.add_argument("--peers", nargs="+", default=["scikit-learn", "intelex"])
    parser.add_argument("--seconds", type=float, default=1.5, help="repeat each fit for at least this long")
    parser.add_argument("--baseline", help="the src folder of another checkout")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments, figures = parser.parse_args(), {}
    sets = (public_sets(arguments.folder) if arguments.folder else {}) | built_in_sets()
    for title in arguments.sets or [title for title in sets if title != "large"]:  # Its peers take minutes.
        print(f"\n{title}\n")
        print_header(
            "Job",
            "Fit (s)",
            "Faster peer (s)",
            "Fit ratio",
            "Predict ratio",
            "One-row ratio",
            "Fit ratio to the baseline",
            "Predictions that differ",
        )
        figures[title] = rows = {}
        for job, (name, parameters, get) in sets[title].items():
            if not re.search(arguments.jobs, job):
                continue
            rows[job] = row = race(name, parameters, *get(), arguments.seconds, arguments.peers, arguments.baseline)
            print_row(
                job,
                row["ours"],
                f"{row['theirs']:.3g} ({row['peer']})",
                row["fit"],
                row["predict"],
                row["one row"],
                row["baseline"],
                f"{row['differ']:.2%}",
            )
        means = [
            geometric_mean(row[step] for row in rows.values()) for step in ("fit", "predict", "one row", "baseline")
        ]
        print_row("**Geometric mean**", "", "", *means, "")
        if arguments.json:
            arguments.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
