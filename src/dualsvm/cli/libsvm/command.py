"""What the three commands share: LIBSVM's grammar of options, its errors and its exit codes."""

import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from dualsvm.runtime import tune_process


class Usage(Exception):
    """The arguments are wrong. The message, if there is one, comes with the usage."""


def run(job: Callable[[list[str]], None], usage: str, arguments: Sequence[str] | None) -> int:
    """Call `job` with `arguments`, or else with those of the process. Return the exit code."""
    if arguments is None:
        tune_process()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"WARNING: {message}")
            job(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return 0
    except Usage as error:
        if error.args:
            complain(str(error))
        print(usage)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        complain(f"can't open file {error.filename}: {error.strerror}" if error.filename else f"ERROR: {error}")
    except ValueError as error:
        complain(f"Wrong input format at line {error.line}\n{error}" if hasattr(error, "line") else f"ERROR: {error}")
    except MemoryError:
        complain("ERROR: can't allocate enough memory")
    except KeyboardInterrupt:
        return 130
    return 1


def complain(message: str) -> None:
    print(message, file=sys.stderr)


def split(arguments: list[str], counts: dict[str, int], files: range) -> tuple[list[list[str]], list[str]]:
    """The options, each with as many values as `counts` gives for its letter, and the file names that follow them.

    >>> split(["-w-1", "5", "-q", "-r", "-1", "data"], {"w": 1, "q": 0, "r": 1}, range(1, 3))
    ([['-w-1', '5'], ['-q'], ['-r', '-1']], ['data'])
    """
    options = []
    while arguments and arguments[0].startswith("-"):
        if arguments[0] == "--help":
            raise Usage
        if (count := counts.get(arguments[0][1:2])) is None:
            raise Usage(f"Unknown option: {arguments[0]}")
        options.append(arguments[: count + 1])
        arguments = arguments[count + 1 :]
    if len(arguments) < files.start:
        raise Usage
    if len(arguments) not in files or any(name.startswith("-") for name in arguments):
        raise Usage("There are too many arguments. Options come before the files.")
    return options, arguments


def real(option: str, word: str) -> float:
    try:
        if not math.isnan(value := float(word)) and (math.isfinite(value) or option == "-c"):
            return value
    except ValueError:
        pass
    raise ValueError(f"{option} needs a finite number, not {word!r}")


def whole(option: str, word: str) -> int:
    if (value := real(option, word)) % 1 or abs(value) > 2**31:
        raise ValueError(f"{option} needs a whole number of 32 bits, not {word!r}")
    return int(value)


def check_output(output: str, *inputs: str) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    if os.path.isfile(output) and any(os.path.exists(name) and os.path.samefile(name, output) for name in inputs):
        raise ValueError(f"the output {output} would overwrite an input")
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        raise ValueError(f"can't save to file {output}: it is a folder, or its folder does not exist")
