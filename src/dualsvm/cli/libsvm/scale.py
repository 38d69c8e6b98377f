"""`dsvm-scale`."""

import struct
import sys
import warnings
from collections.abc import Sequence

from dualsvm.cli.libsvm.command import check_output, real, run, split

USAGE = """\
Usage: dsvm-scale [options] data_file
options:
-l lower : what each feature's minimum becomes (default -1)
-u upper : what each feature's maximum becomes (default 1)
-y lower upper : scale the labels too, to this range
-s range_file : save the ranges
-r range_file : use saved ranges, and their limits"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    return run(_scale, USAGE, arguments)


def _limit(option: str, word: str) -> float:
    """Debian's svm-scale reads a limit as float32, which shows in the last digit of its output."""
    if abs(value := real(option, word)) > 3e38:
        raise ValueError(f"{option} {word} is too large a limit")
    return struct.unpack("f", struct.pack("f", value))[0]


def _scale(arguments: list[str]) -> None:
    given, (data,) = split(arguments, {"l": 1, "u": 1, "y": 2, "s": 1, "r": 1}, range(1, 2))
    options = {option[1]: values for option, *values in given}
    x_limits = [_limit("-l", *options.get("l", ["-1"])), _limit("-u", *options.get("u", ["1"]))]
    y_limits = [_limit("-y", word) for word in options["y"]] if "y" in options else None
    files = {letter: options[letter][0] for letter in "sr" if letter in options}
    if x_limits[0] >= x_limits[1] or (y_limits and y_limits[0] >= y_limits[1]):
        raise ValueError("inconsistent lower/upper specification")
    if len(files) == 2:
        raise ValueError("cannot use -r and -s simultaneously")
    if "s" in files:
        check_output(files["s"], data)

    from dualsvm.formats import libsvm_ranges
    from dualsvm.formats.libsvm_lines import read_lines
    from dualsvm.formats.libsvm_render import render

    lines = read_lines(data)
    ranges = own = libsvm_ranges.measure(lines, x_limits, y_limits)
    if "r" in files:
        ranges = libsvm_ranges.read(files["r"])
        ranges = ranges._replace(y=ranges.y or own.y)
        if unseen := sorted(set(own.indices.tolist()) - set(ranges.indices.tolist())):
            shown = ", ".join(map(str, unseen if len(unseen) <= 10 else [*unseen[:10], "..."]))
            message = f"feature index {shown} of {data} is not in the range file {files['r']}, and is scaled to 0."
            warnings.warn(message, stacklevel=1)
    elif "s" in files:
        libsvm_ranges.write(files["s"], ranges)
    entries = 0
    for part in ranges.apply(lines):
        sys.stdout.writelines(render(part, ".17g", "g", " \n"))
        entries += len(part.values)
    if entries > len(lines.values):
        message = f"scaling raised the number of non-zeros from {len(lines.values)} to {entries}."
        warnings.warn(f"{message} If the features are sparse and not negative, use -l 0.", stacklevel=1)
