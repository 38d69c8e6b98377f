"""What all layers stand on: compiled leaves, explicit vectors, threads and progress."""

import atexit
import gc


def tune_process() -> None:
    """Spare a short command the garbage collector's work. Only an entry point may call this."""
    gc.set_threshold(100_000)  # Imports make many objects, and no garbage.
    atexit.register(gc.freeze)  # Or the interpreter would visit every object again on its way out.
