"""dsvm-train, dsvm-predict and dsvm-scale: LIBSVM's grammar of options, its errors and its exit codes.

Scripts start these hundreds of times, so each imports only what it needs, and only once its arguments are sound.
"""

import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from dualsvm.runtime import tune_process

TRAIN_USAGE = """\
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
-b probabilities : 0 or 1 (default 0)
-wLABEL weight : multiply C by this for one class of C-SVC (default 1)
-v folds : cross-validate, and write no model
-q : print nothing but the result of -v, and errors"""
PREDICT_USAGE = """\
Usage: dsvm-predict [options] test_file model_file output_file
options:
-b probabilities : 0 or 1 (default 0); the model must have been trained with -b 1
-q : print nothing but errors"""
SCALE_USAGE = """\
Usage: dsvm-scale [options] data_file
options:
-l lower : what each feature's minimum becomes (default -1)
-u upper : what each feature's maximum becomes (default 1)
-y lower upper : scale the labels too, to this range
-s range_file : save the ranges
-r range_file : use saved ranges, and their limits"""

WHOLE = {"s": "svm_type", "t": "kernel_type", "d": "degree", "h": "shrinking", "b": "probability", "v": "folds"}
REAL = {"g": "gamma", "r": "coef0", "c": "C", "n": "nu", "p": "epsilon", "m": "cache_size", "e": "tol"}
C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(5)
PRECOMPUTED = 4


class Usage(Exception):
    """The arguments are wrong. The message, if there is one, comes with the usage."""


class TrainOptions:
    """The options of dsvm-train, with the defaults and the checks of svm-train."""

    svm_type = C_SVC
    kernel_type = 2
    degree = 3
    gamma = 0.0
    coef0 = 0.0
    C = 1.0
    nu = 0.5
    epsilon = 0.1
    cache_size = 100.0
    tol = 1e-3
    shrinking = 1
    probability = 0
    folds = 0
    quiet = False

    def __init__(self, given: list[list[str]]) -> None:
        self.weights: dict[int, float] = {}
        for option, *values in given:
            if (letter := option[1]) == "q":
                self.quiet = True
            elif letter == "w":
                label = whole("the label after -w", option[2:])
                self.weights[label] = self.weights.get(label, 1) * real(option, *values)
            else:
                setattr(self, (WHOLE | REAL)[letter], (whole if letter in WHOLE else real)(option, *values))
                if letter == "v" and self.folds < 2:
                    raise Usage("n-fold cross validation: n must >= 2")
        self._check()

    @property
    def classifies(self) -> bool:
        return self.svm_type < ONE_CLASS

    @property
    def regresses(self) -> bool:
        return self.svm_type > ONE_CLASS

    def _check(self) -> None:
        kind = self.svm_type
        faults = {
            "unknown svm type": kind not in range(5),
            "unknown kernel type": self.kernel_type not in range(5),
            "gamma < 0": self.gamma < 0 and self.kernel_type in (1, 2, 3),
            "degree of polynomial kernel < 0": self.degree < 0 and self.kernel_type == 1,
            "cache_size <= 0": self.cache_size <= 0,
            "eps <= 0": self.tol <= 0,
            "C <= 0": self.C <= 0 and kind in (C_SVC, EPSILON_SVR, NU_SVR),
            "nu <= 0 or nu > 1": not 0 < self.nu <= 1 and kind in (NU_SVC, ONE_CLASS, NU_SVR),
            "p < 0": self.epsilon < 0 and kind == EPSILON_SVR,
            "shrinking != 0 and shrinking != 1": self.shrinking not in (0, 1),
            "probability != 0 and probability != 1": self.probability not in (0, 1),
            "weight <= 0": min(self.weights.values(), default=1) <= 0,
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(fault)


def train(arguments: Sequence[str] | None = None) -> int:
    """Run dsvm-train, and return its exit code."""
    return run(_train, TRAIN_USAGE, arguments)


def predict(arguments: Sequence[str] | None = None) -> int:
    """Run dsvm-predict, and return its exit code."""
    return run(_predict, PREDICT_USAGE, arguments)


def scale(arguments: Sequence[str] | None = None) -> int:
    """Run dsvm-scale, and return its exit code."""
    return run(_scale, SCALE_USAGE, arguments)


def _train(arguments: list[str]) -> None:
    given, (data, *named) = split(arguments, dict.fromkeys([*WHOLE, *REAL, "w"], 1) | {"q": 0}, range(1, 3))
    options = TrainOptions(given)
    output = named[0] if named else os.path.basename(data) + ".model"
    os.stat(data)
    if not options.folds:
        check_output(output, data)

    from dualsvm.libsvm.train import train_file

    train_file(data, output, options)


def _predict(arguments: list[str]) -> None:
    given, (data, model_file, output) = split(arguments, {"b": 1, "q": 0}, range(3, 4))
    options = {option[1]: [whole(option, value) for value in values] for option, *values in given}
    os.stat(data)
    os.stat(model_file)
    check_output(output, data, model_file)

    from dualsvm.libsvm.predict import predict_file

    predict_file(data, model_file, output, any(options.get("b", [])), (lambda _: None) if "q" in options else print)


def _scale(arguments: list[str]) -> None:
    given, (data,) = split(arguments, {"l": 1, "u": 1, "y": 2, "s": 1, "r": 1}, range(1, 2))
    options = {option[1]: values for option, *values in given}
    x_limits = [real("-l", *options.get("l", ["-1"])), real("-u", *options.get("u", ["1"]))]
    y_limits = [real("-y", word) for word in options["y"]] if "y" in options else None
    files = {letter: options[letter][0] for letter in "sr" if letter in options}
    if x_limits[0] >= x_limits[1] or (y_limits and y_limits[0] >= y_limits[1]):
        raise ValueError("inconsistent lower/upper specification")
    if len(files) == 2:
        raise ValueError("cannot use -r and -s simultaneously")
    if "s" in files:
        check_output(files["s"], data)

    from dualsvm.libsvm.scale import scale_file

    scale_file(data, x_limits, y_limits, save=files.get("s"), restore=files.get("r"))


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
