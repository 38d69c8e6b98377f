"""`--backend` and `--scheduler`: a GPU or a cluster is reached before any data is read."""

import contextlib
from collections.abc import Iterator

import typer


@contextlib.contextmanager
def connected(backend: str | None, scheduler: str | None) -> Iterator[str]:
    """Yield the name of the back end that the options ask for, ready to use."""
    backend = backend or ("cpu" if scheduler is None else "dask")
    if (backend == "dask") != (scheduler is not None):
        raise typer.BadParameter("--backend dask and --scheduler ADDRESS go together.")
    if backend == "cuda":
        from dualsvm.gram.cuda import gpu

        try:
            gpu()
        except RuntimeError as error:
            raise typer.BadParameter(str(error), param_hint="--backend") from None
    if scheduler is None:
        yield backend
        return
    from dualsvm.gram.dask import need_dask

    need_dask()
    from distributed import Client

    try:
        client = Client(scheduler)
    except (OSError, ValueError) as error:
        raise typer.BadParameter(
            f"no Dask scheduler answers at {scheduler}: {error}", param_hint="--scheduler"
        ) from None
    with client:
        yield backend
