"""`dualsvm play`."""

import contextlib
from importlib.util import find_spec
from typing import Annotated

import typer


def play(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, show_default=False, help="By default, any that is free.")
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
) -> None:
    """Open a playground in the browser: drag points, watch the multipliers, and step through the solver.

    Example: dualsvm play
    """
    if not all(map(find_spec, ("contourpy", "pydantic", "tornado"))):
        raise ImportError('The playground needs its extra. Run: pip install "dualsvm[play]"')

    import asyncio

    from dualsvm.play.server import serve

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(port, browser=not no_browser))
