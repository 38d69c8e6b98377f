"""`dsvm-predict`."""

import os
from collections.abc import Sequence

from dualsvm.cli.libsvm.command import check_output, run, split, whole

USAGE = """\
Usage: dsvm-predict [options] test_file model_file output_file
options:
-b probabilities : 0 or 1 (default 0); the model must have been trained with -b 1
-q : print nothing but errors"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    return run(_predict, USAGE, arguments)


def _predict(arguments: list[str]) -> None:
    given, (data, model_file, output) = split(arguments, {"b": 1, "q": 0}, range(3, 4))
    options = {option[1]: [whole(option, value) for value in values] for option, *values in given}
    probable, say = any(options.get("b", [])), (lambda _: None) if "q" in options else print
    os.stat(data), os.stat(model_file)
    check_output(output, data, model_file)

    from dualsvm.cli.libsvm.rows import read_model_and_rows
    from dualsvm.cli.libsvm.scores import LAPLACE, accuracy, regression_scores
    from dualsvm.formats.libsvm_lines import writing
    from dualsvm.runtime.threads import Pool

    saved, X, y = read_model_and_rows(model_file, data)
    calibrated = saved.model.calibration is not None or saved.sigma is not None
    if probable and not calibrated:
        raise ValueError("Model does not support probability estimates. Train it with -b 1")
    if calibrated and not probable:
        say("Model supports probability estimates, but disabled in prediction.")
    elif saved.sigma is not None:
        say(f"{LAPLACE}{saved.sigma:g}")
    predicted, chances = saved.predict(X, Pool(), probable)
    with writing(output) as emit:
        if chances is None or saved.labels is None:
            emit("%.17g\n" * len(y) % tuple(predicted.tolist()))
        else:
            emit(" ".join(["labels", *map(str, saved.labels)]) + "\n")
            form = "%d" + " %g" * len(saved.labels) + "\n"
            for label, row in zip(predicted.tolist(), chances):
                emit(form % (label, *row.tolist()))
    if saved.svm_type.endswith("svr"):
        error, correlation = regression_scores(predicted, y)
        say(f"Mean squared error = {error:g} (regression)")
        say(f"Squared correlation coefficient = {correlation:g} (regression)")
    else:
        percentage, right = accuracy(predicted, y)
        say(f"Accuracy = {percentage:g}% ({right}/{len(y)}) (classification)")
