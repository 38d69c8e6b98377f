"""A progress bar, in a terminal or a notebook."""

import contextlib
import threading
from collections.abc import Callable, Iterator

Report = Callable[[int, float, str], None]
TaskReport = Callable[[float, str], None]  # A `Report` whose task is already given.


def silent(task: int, done: float, remark: str) -> None:
    """The `Report` of a job that shows no bar."""


@contextlib.contextmanager
def progress(verbose: bool | int, title: str, tasks: int) -> Iterator[Report]:
    """Yield `report(task, done, remark)`, by which each task says what fraction of it is done."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm  # Slow to import, and most fits are silent.

    reached, lock = [0.0] * tasks, threading.Lock()
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=tasks, desc=title, bar_format=layout, miniters=0) as bar:

        def report(task: int, done: float, remark: str) -> None:
            with lock:
                gain = max(0.0, min(done, 1.0) - reached[task])  # The bar never goes back.
                reached[task] += gain
                bar.set_postfix_str(remark, refresh=False)
                bar.update(min(gain, tasks - bar.n))

        yield report
