"""A progress bar, in a terminal or a notebook."""

import contextlib
import threading
from collections.abc import Callable, Iterator

Report = Callable[[int | slice, float, str], None]
TaskReport = Callable[[float, str], None]  # A `Report` whose task is already given.


def silent(task: int | slice, done: float, remark: str) -> None:
    """The `Report` of a job that shows no bar."""


@contextlib.contextmanager
def progress(verbose: bool | int, title: str, tasks: int) -> Iterator[Report]:
    """Yield `report(task, done, remark)`, by which a task, or a slice of them, says what fraction of it is done."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm  # Slow to import, and most fits are silent.

    reached: dict[int, float] = {}
    lock = threading.Lock()
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=tasks, desc=title, bar_format=layout, miniters=0) as bar:

        def report(task: int | slice, done: float, remark: str) -> None:
            first, count = (task.start, task.stop - task.start) if isinstance(task, slice) else (task, 1)
            with lock:
                before = reached.get(first, 0.0)
                reached[first] = max(before, count * min(done, 1.0))  # The bar never goes back.
                bar.set_postfix_str(remark, refresh=False)
                bar.update(min(reached[first] - before, tasks - bar.n))

        yield report
