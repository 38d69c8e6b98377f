"""Many pairs of classes, each sent to a worker as one whole fit: a single round trip, however many rounds it takes."""

import operator
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from distributed import Event

from dualsvm.gram.backends import Job, Run
from dualsvm.gram.dask.gram import DaskGram
from dualsvm.gram.dask.shards import Deal
from dualsvm.gram.dask.worker import whole_fit
from dualsvm.rows import Index
from dualsvm.runtime.threads import Pool

WAITING = 4  # Fits in flight for each thread of the cluster, so that none idles during a round trip.


def spread(fit: Callable[[int, Run], Any], count: int, gram: DaskGram, pool: Pool) -> list[Any]:
    shards, client = gram.shards, gram.shards.client
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    threads = sum(worker["nthreads"] for worker in workers)
    room = min(((worker["memory_limit"] or float("inf")) / worker["nthreads"] for worker in workers), default=0)
    name, turn = f"dualsvm-stop-{uuid.uuid4().hex}", threading.Lock()
    stop, waiters = Event(name, client), Pool(min(WAITING * max(1, threads), 512))

    def pass_on_stop() -> None:
        if pool.should_stop() or waiters.should_stop():
            stop.set()

    def send(job: Job, rows: Index, deal: Deal) -> Any:
        positions, numbers = deal.split(rows)
        parts = client.map(operator.getitem, deal.blocks, numbers, pure=False)
        seconds = pool.deadline - time.monotonic()
        future = client.submit(whole_fit, job, gram.kernel, parts, positions, name, seconds, pure=False)
        return shards.wait(future, deal.futures, pass_on_stop)

    def run(job: Job, rows: Index, report: Any) -> Any:
        # A pair that would crowd one worker is solved across them all, and a stopped one only returns its start.
        if pool.should_stop() or 64 * len(rows) * gram.cost > room:
            with turn:
                return job(gram, rows, pool, report)
        result = shards.call(lambda deal: send(job, rows, deal))
        if report and not pool.should_stop():
            report(1.0, "")
        return result

    results = waiters.map(lambda pair: fit(pair, run), range(count))
    stop.clear()
    return results
