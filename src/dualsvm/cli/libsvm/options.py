"""The options of `dsvm-train`, with the defaults and the checks of svm-train."""

C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(5)
PRECOMPUTED = 4


class Options:
    svm_type, kernel_type, degree, shrinking, probability, folds = C_SVC, 2, 3, 1, 0, 0
    gamma, coef0, C, nu, epsilon, cache_size, tol = 0.0, 0.0, 1.0, 0.5, 0.1, 100.0, 1e-3
    quiet = False

    def __init__(self) -> None:
        self.weights: dict[int, float] = {}

    @property
    def classifies(self) -> bool:
        return self.svm_type < ONE_CLASS

    @property
    def regresses(self) -> bool:
        return self.svm_type > ONE_CLASS

    def check(self) -> None:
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
            "one-class SVM probability output not supported": self.probability and kind == ONE_CLASS,
            "weight <= 0": min(self.weights.values(), default=1) <= 0,
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(fault)
