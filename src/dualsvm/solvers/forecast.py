"""How far a search has come, for the progress bar."""

import math
from collections.abc import Callable

from dualsvm.runtime.progress import TaskReport
from dualsvm.solvers.decomposition import SAMPLED, Search


def watcher(report: TaskReport, n: int, tol: float) -> Callable[[Search, float], None]:
    """A `watch` for a search over `n` variables. A violation of NaN means no news of it.

    A small fit is a falling violation. A large one is mostly kernel values, nearly 2 n for each support vector,
    and its samples tell how many of those to expect.
    """
    worst = latest = tol

    def watch(search: Search, violation: float) -> None:
        nonlocal worst, latest
        if not math.isnan(violation):
            worst, latest = max(worst, violation), violation
        done = math.log(worst / latest) / math.log(2 * worst / tol)
        if n > SAMPLED:
            spent = search.work / (1.7 * n * n * (search.density or 0.5))
            done = min(spent, 0.9) + 0.1 * done if search.density else max(spent, min(done, 10 * spent))
        report(min(done, 0.99), f"KKT violation {latest:.1g}")

    return watch
