"""`dsvm-train`."""

import os
import warnings
from collections.abc import Sequence

from dualsvm.cli.libsvm.command import Usage, check_output, real, run, split, whole
from dualsvm.cli.libsvm.options import Options

USAGE = """\
Usage: dsvm-train [options] training_set_file [model_file]
options:
-s type : 0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t kernel :
	0 linear: u.v
	1 polynomial: (gamma u.v + coef0)^degree
	2 RBF: exp(-gamma |u-v|^2) (default)
	3 sigmoid: tanh(gamma u.v + coef0)
	4 precomputed: the training file holds the kernel's values
-d degree : default 3
-g gamma : default 1 / the largest index
-r coef0 : default 0
-c C : the price of an error in C-SVC, epsilon-SVR and nu-SVR (default 1)
-n nu : of nu-SVC, one-class and nu-SVR (default 0.5)
-p epsilon : errors up to this size are free in epsilon-SVR (default 0.1)
-m size : of the kernel cache, in MB (default 100)
-e tolerance : the largest KKT violation at the end (default 0.001)
-h shrinking : 0 or 1 (default 1)
-b probabilities : 0 or 1 (default 0); not for one-class
-wLABEL weight : multiply C by this for one class of C-SVC (default 1)
-v folds : cross-validate, and write no model
-q : print nothing but the result of -v, and errors"""

WHOLE = {"s": "svm_type", "t": "kernel_type", "d": "degree", "h": "shrinking", "b": "probability", "v": "folds"}
REAL = {"g": "gamma", "r": "coef0", "c": "C", "n": "nu", "p": "epsilon", "m": "cache_size", "e": "tol"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    return run(_train, USAGE, arguments)


def _parse(arguments: list[str]) -> tuple[Options, list[str]]:
    given, files = split(arguments, dict.fromkeys([*WHOLE, *REAL, "w"], 1) | {"q": 0}, range(1, 3))
    options = Options()
    for option, *values in given:
        if (letter := option[1]) == "q":
            options.quiet = True
        elif letter == "w":
            label = whole("the label after -w", option[2:])
            options.weights[label] = options.weights.get(label, 1) * real(option, *values)
        else:
            setattr(options, (WHOLE | REAL)[letter], (whole if letter in WHOLE else real)(option, *values))
            if letter == "v" and options.folds < 2:
                raise Usage("n-fold cross validation: n must >= 2")
    options.check()
    return options, files


def _train(arguments: list[str]) -> None:
    options, (data, *named) = _parse(arguments)
    output = named[0] if named else os.path.basename(data) + ".model"
    os.stat(data)
    if not options.folds:
        check_output(output, data)

    from dualsvm.cli.libsvm.scores import accuracy, regression_scores
    from dualsvm.cli.libsvm.trainer import Trainer
    from dualsvm.formats import libsvm_model
    from dualsvm.runtime.threads import Pool

    with Pool() as pool:
        trainer = Trainer(data, options, pool)
        if not options.folds:
            return libsvm_model.write(output, trainer.final_model(), trainer.first_index)
        if options.folds > len(trainer.y):
            warnings.warn("# folds > # data. Will use # folds = # data instead (leave-one-out)", stacklevel=1)
        predicted = trainer.cross_validate(options.folds)
    if options.regresses:
        error, correlation = regression_scores(predicted, trainer.y)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {accuracy(predicted, trainer.y)[0]:g}%")
