"""A machine in words and tables. Each part stays short, however large the model is."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualsvm.explanation.fitted import Fitted
from dualsvm.explanation.machines import NO_SUPPORT, Classes, Dual, Frontier, LeastSquares, Machine, Margin, Tube
from dualsvm.explanation.text import Block, Code, Heading, Table, Verdict, number, plain, quoted
from dualsvm.kernels.formulas import Kernel, Sigmoid
from dualsvm.rows import Index, Vector, float_rows

# The most that is shown:
ALL_ROWS = 20  # rows, before they are summed up by role;
EACH_ROLE = 4  # rows of a role;
TERMS = 6  # terms of a formula;
MACHINES = 10  # machines.
NO_MULTIPLIERS = {
    "linear": (
        "A linear estimator keeps its weights, and no multipliers or support vectors. To see those, fit a kernel"
        " model, whose kernel may be the linear one."
    ),
    "restricted": (
        "This is not the exact SVM. Its number of vectors was limited, and it is the best model that those rows can"
        " make: it solves a restricted problem. Its coefficients are not multipliers, so they have no box and any sign."
    ),
}


def title(fitted: Fitted, machine: Machine | None = None) -> str:
    """The estimator, its kernel and its parameters, and the size of the model or of one machine."""
    kernel = fitted.model.kernel
    name = type(kernel).__name__ if isinstance(kernel, Kernel) else "precomputed" if isinstance(kernel, str) else "own"
    settings = {key: fitted.parameters.get(key) for key in ("C", "nu", "epsilon", "quantile")}
    settings |= dataclasses.asdict(kernel) if isinstance(kernel, Kernel) else {}
    values = [f"{key} = {x:.4g}" for key, x in settings.items() if x is not None]
    if fitted.kind == "linear":
        return f"{', '.join([fitted.name, *values])}."
    support = machine.n_support if machine else len(fitted.support)
    size = f"Support vectors: {support:,} of {machine.n_rows if machine else len(fitted.y):,} rows."
    return f"{', '.join([fitted.name, f'{name} kernel', *values])}. {size}"


def nature(fitted: Fitted) -> Iterator[Block]:
    """What sets the model apart from a plain SVM."""
    if fitted.feature_map:
        how = "scales each feature" if fitted.kind == "linear" else "stretches each feature where it matters most"
        idle = len(fitted.features) - len(fitted.kept)
        how += f", and drops {idle:,} of them" if idle else ""
        yield f"The model was chosen automatically. A learnt map in front of it {how}."
    if not fitted.has_multipliers:
        yield NO_MULTIPLIERS[fitted.kind]
    if fitted.scale != 1 and fitted.kind != "linear":
        C = number(fitted.parameters["C"] * fitted.scale)
        yield (
            f"The estimator's C and epsilon are in standard deviations of {quoted(fitted.targets[0])}. In the"
            f" target's units, which are used from here on, C = {C} and epsilon = {number(fitted.epsilon)}."
        )


def own_verdict(fitted: Fitted) -> Verdict:
    """What the fit found when it checked itself."""
    _, gap, converged = fitted.optimality
    scope = " for its restricted problem" if fitted.kind == "restricted" else ""
    opening = f"Optimal{scope}" if converged else "Not optimal"
    return Verdict(f"{opening}: over all the rows, the fit found a relative duality gap of {gap:.1e}.", bool(converged))


def small(x: float) -> str:
    """A tolerance or a gap. In a large unit it need not be small."""
    return f"{x:.2g}" if abs(x) < 10 else number(np.round(x))


def kernel_formula(kernel: object) -> str:
    if not isinstance(kernel, Kernel) or not kernel.is_builtin:
        return "the given matrix" if isinstance(kernel, str) else getattr(kernel, "__name__", type(kernel).__name__)
    values = {name: f"{x:.6g}" for name, x in dataclasses.asdict(kernel).items()}
    return kernel.text.format(**values).replace("+ -", "- ")


def formula(machine: Machine, most: int | None = TERMS) -> str:
    """The decision function written out, with its `most` largest terms."""
    fitted = machine.fitted
    w = machine.w
    coef = machine.coef if w is None else w
    shown = largest(coef, most or len(coef))
    if w is not None:
        names = [plain(fitted.features[j]) for j in shown]
    elif isinstance(fitted.model.kernel, Kernel) and len(fitted.features) <= 3 and not _changes_to_x(fitted):
        points = float_rows(machine.model.support_vectors[shown])
        names = [f"k(({', '.join(f'{x:.6g}' for x in point)}), x)" for point in points]
    else:
        names = [f"k(row {row}, x)" for row in fitted.row_numbers[machine.model.support[shown]]]
    terms = [f"{'-' if c < 0 else '+'} {abs(c):.6g} * {name}" for c, name in zip(coef[shown], names)]
    if hidden := np.count_nonzero(coef) - len(shown):
        terms.append(f"+ ... ({hidden:,} more)")
    terms.append(f"{'-' if machine.b < 0 else '+'} {abs(machine.b):.6g}")
    joint = " " if sum(map(len, terms)) < 60 else "\n       "
    return "f(x) = " + joint.join(terms).removeprefix("+ " if joint == " " else "")


def _changes_to_x(fitted: Fitted) -> list[str]:
    stages = {"cleaning and scaling": fitted.table, "the steps of the pipeline": fitted.pipeline}
    return [name for name, is_there in (stages | {"the learnt map": fitted.feature_map}).items() if is_there]


def largest(values: Vector, most: int) -> Index:
    """The positions of the values that are not zero: in order if all fit, or else the largest in size."""
    used = np.flatnonzero(values)
    return used if len(used) <= most else used[np.argsort(-np.abs(values[used]), kind="stable")[:most]]


def decision_function(machine: Machine) -> Iterator[Block]:
    fitted = machine.fitted
    general = "f(x) = w.x + b"
    facts: dict[str, Any] = {"b": machine.b}
    if fitted.kind != "linear":
        term = machine.term if isinstance(machine, Dual) else "a_i"
        general = f"f(x) = sum of {term} k(x_i, x) + b\nk(x, z) = {kernel_formula(fitted.model.kernel)}"
    yield Code(f"{general}\n\n{formula(machine)}")
    if isinstance(machine, Classes):
        yield f"f(x) > 0 means {quoted(machine.positive)} (y = +1), and f(x) < 0 means {quoted(machine.negative)}."
    elif isinstance(machine, Frontier):
        yield "f(x) > 0 means normal, and f(x) < 0 an outlier."
    if changes := _changes_to_x(fitted):
        yield f"Here x is the row after {', then '.join(changes)}."
    if isinstance(machine, Dual):
        facts["|w|"] = np.sqrt(abs(machine.norm_squared))
    if isinstance(machine, Margin):
        facts["width of the margin, 2 / |w|"] = machine.width
    elif isinstance(machine, Frontier):
        facts["distance from the origin, -b / |w|"] = machine.width
    elif isinstance(machine, Tube) and not isinstance(machine, LeastSquares):
        facts["width of the tube, 2 epsilon"] = machine.width
    rows = [[name, x] for name, x in facts.items() if not np.isnan(x)]  # A sample of the rows does not give |w|.
    if (w := machine.w) is not None and len(w) <= TERMS:
        rows.insert(0, ["w", f"({', '.join(map(number, w))})"])
    yield Table("<>", [], rows)


def training_rows(machine: Machine) -> Iterator[Block]:
    """Each row's multiplier, if it has one, and its role."""
    columns = machine.columns()
    role = machine.role
    if isinstance(machine, Dual):
        yield from _equivalence(machine)
        order = np.lexsort((-machine.excess, -np.abs(machine.alpha)))
        if (machine.bound == machine.C).all():
            del columns["C"]
        if "a" in columns:
            del columns["alpha"]
        for name in {"f", machine.measure, "slack"}:  # Digits far below tol are noise.
            columns[name] = columns[name].round(max(4, round(-np.log10(machine.tol)) + 1))
    else:
        order = np.argsort(columns["margin"] if "margin" in columns else -np.abs(columns["error"]), kind="stable")
    shown = np.arange(len(role))
    if len(role) > ALL_ROWS:
        sizes = {name: size for name in reversed(machine.roles) if (size := np.count_nonzero(role == name))}
        counts = [[name, size, f"{size / len(role):.1%}"] for name, size in sizes.items()]
        yield Table("<>>", ["role", "rows" if machine.complete else "rows of a sample", "share"], counts)
        first = "with the largest multipliers, or else nearest to having one" if isinstance(machine, Dual) else ""
        yield f"The rows of each role {first or 'that the model fits worst'}:"
        shown = np.concatenate([order[role[order] == name][: 2 if name == NO_SUPPORT else EACH_ROLE] for name in sizes])
    texts = ("row", "label", "role")
    cells = [[plain(x, 24) if name in texts else x for x in column[shown]] for name, column in columns.items()]
    yield Table("".join("<" if name in texts[1:] else ">" for name in columns), list(columns), list(zip(*cells)))
    yield machine.legend


def _equivalence(machine: Dual) -> Iterator[Block]:
    parameters = machine.fitted.parameters
    if (nu := parameters.get("nu")) and isinstance(machine, Margin):
        yield f"With nu = {nu:g} this is the machine that SVC gives for C = {machine.C:.6g}, and is shown so."
    elif nu and isinstance(machine, Tube):
        yield f"With nu = {nu:g} this is the machine that SVR gives for epsilon = {machine.fitted.epsilon:.6g}."
    elif q := parameters.get("quantile"):
        yield f"For the quantile {q:g}, a row's own C is {q:g} C above the fit, and {1 - q:g} C below it."


def optimality(machine: Dual) -> Iterator[Block]:
    rows = [[c.statement, c.rows, small(c.violation), "yes" if c.holds else "NO"] for c in machine.conditions]
    yield Table("<>><", ["KKT condition", "rows", "missed by", "holds"], rows)
    if machine.complete:
        objectives = [
            ["primal", machine.objectives[0], f"{machine.primal + 0.0:.8g}"],
            ["dual", machine.objectives[1], f"{machine.dual + 0.0:.8g}"],
            ["gap", "primal - dual", small(machine.gap)],
        ]
        yield Table("<<>", ["objective", "", "value"], objectives)
    if isinstance(machine.model.kernel, Sigmoid) or machine.norm_squared < 0:
        yield "This kernel is not positive semi-definite, so a better point may exist even where the conditions hold."
    elif machine.complete:
        yield "The best value lies between the two objectives, so neither is further from it than the gap."


def everything(machine: Machine) -> Iterator[Block]:
    yield Heading("Multipliers" if isinstance(machine, Dual) else "Rows")
    yield from training_rows(machine)
    yield Heading("Decision function")
    yield from decision_function(machine)
    if isinstance(machine, Dual):
        yield Heading("Optimality")
        yield from optimality(machine)


def machines(some: Sequence[Machine], count: int) -> Iterator[Block]:
    """A line for each machine: first those that are not optimal, then those with the most support vectors."""
    if count > MACHINES:
        some = sorted(some, key=lambda machine: (machine.optimal, -machine.n_support))[:MACHINES]
        yield f"{MACHINES} of the {count:,} machines, the hardest first:"

    def line(machine: Any) -> dict[str, Any]:
        if isinstance(machine, Classes):
            cells: dict[str, Any] = {"y = +1": plain(machine.positive, 24), "y = -1": plain(machine.negative, 24)}
        else:
            cells = {"target": plain(machine.fitted.targets[machine.number], 24)}
        cells |= {"rows": machine.n_rows, "b": machine.b}
        if machine.fitted.has_multipliers:
            holds = "yes" if machine.optimal else "NO"
            cells |= {"support vectors": machine.n_support, "width": machine.width, "KKT holds": holds}
        return cells

    lines = list(map(line, some))
    align = "".join("<" if isinstance(x, str) else ">" for x in lines[0].values())
    yield Table(align, list(lines[0]), [list(cells.values()) for cells in lines])
