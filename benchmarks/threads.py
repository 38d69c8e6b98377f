"""How much work two threads do, against two separate processes of one thread each that run at the same time.

    python benchmarks/threads.py DATA_FOLDER

The processes show what the two cores can do. The serial share is the one that Amdahl's law needs to explain the rest.
"""

import multiprocessing
import sys
import warnings

from common import best_time, print_header, print_row
from jobs import built_in_sets, public_sets
from search import CS, WIDTHS

import dualsvm

JOBS = [
    ("rbf", "letter"),
    ("family", "poly, pendigits"),
    ("search", "poly, pendigits"),
    ("rbf", "ijcnn1"),
    ("family", "SVR, california"),
    ("generated", "20,000 x 20"),
]


def measure(folder, title, job, threads, barrier, times):
    warnings.simplefilter("ignore")
    name, parameters, get = (public_sets(folder) | built_in_sets())["family" if title == "search" else title][job]
    X, y = get()
    if title == "search":
        name, parameters = "SVCCV", {"Cs": CS, "gammas": WIDTHS / X.shape[1], "cv": 5}
    model = getattr(dualsvm, name)(cache_size=2000, n_jobs=threads, **parameters).fit(X, y)
    barrier.wait()
    times.put(best_time(lambda: model.fit(X, y), 3 if title == "search" else 1.5)[0])


def seconds(job, threads, processes):
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(processes), context.Queue()
    for _ in range(processes):
        context.Process(target=measure, args=(*job, threads, *shared)).start()
    times = [shared[1].get() for _ in range(processes)]
    for child in multiprocessing.active_children():
        child.join()
    return sum(times) / processes


def main(folder):
    print_header("Job", "One thread, beside another (s)", "Two threads (s)", "Share of the work", "Serial share")
    for title, job in JOBS:
        alone, together = seconds((folder, title, job), 1, 2), seconds((folder, title, job), 2, 1)
        name = "search, pendigits" if title == "search" else job
        print_row(name, alone, together, alone / together / 2, f"{max(0.0, 2 * together / alone - 1):.0%}")


if __name__ == "__main__":
    main(sys.argv[1])
