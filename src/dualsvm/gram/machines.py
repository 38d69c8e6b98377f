"""From blocks of kernel values to the sums of many machines, each of which uses some of the vectors."""

import numpy as np

from dualsvm.gram.handle import fill_block
from dualsvm.model.model import Coefficients
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import address_of, new_record
from dualsvm.runtime.jit import ZERO, inner, uncounted
from dualsvm.runtime.scratch import SCRATCH, empty, release, zeros
from dualsvm.runtime.simd import fma

FEW_COLUMNS = 16  # So few new rows are added up one by one.


@uncounted
def add_to_machines(K: Matrix, coef: Coefficients, out: Matrix) -> None:
    """out += coef.T @ K. In float64, each machine's terms are added in their order, however many columns there are."""
    _add(K, coef, out)


@uncounted
def add_blocks(handles: Matrix, rows: Index, at: Index, K: Matrix, coef: Coefficients, out: Matrix) -> bool:
    """The same for a Gram's block of `rows` and `at`, which passes through `K`. Return whether the Gram succeeded."""
    values, machines, starts, count = coef
    for first in range(0, len(rows), len(K)):
        some = rows[first : first + len(K)]
        if not fill_block(handles[0], some, at, address_of(K), len(at)):
            return False
        _add(K[: len(some)], Coefficients(values, machines, starts[first:], count), out)
    return True


@inner
def _add(K: Matrix, coef: Coefficients, out: Matrix) -> None:
    if K.shape[1] < FEW_COLUMNS:
        _add_singly(K, coef, out)
    else:
        _add_by_fours(K, coef, out)


@inner
def _add_singly(K: Matrix, coef: Coefficients, out: Matrix) -> None:
    values, machines, starts, _ = coef
    for t in range(len(K)):
        for j in range(K.shape[1]):
            for entry in range(np.uintp(starts[t]), np.uintp(starts[t + 1])):
                machine = np.uintp(machines[entry])
                out[machine, j] = fma(values[entry], K[t, j], out[machine, j])


@inner
def _add_by_fours(K: Matrix, coef: Coefficients, out: Matrix) -> None:
    """Each machine's terms wait until there are four, which then share one pass over its sums."""
    values, machines, starts, count = coef
    scratch = new_record(SCRATCH)
    rows, factors = empty(scratch, (count, 4), np.int32), empty(scratch, (count, 4), K.dtype)
    waiting = zeros(scratch, count, np.int8)
    for t in range(len(K)):
        for entry in range(starts[t], starts[t + 1]):
            machine = np.uintp(machines[entry])
            rows[machine, waiting[machine]], factors[machine, waiting[machine]] = t, values[entry]
            waiting[machine] = (waiting[machine] + 1) % 4
            if not waiting[machine]:
                _add_four(K, rows[machine], factors[machine], out[machine])
    for m in range(count):
        if waiting[m]:
            for k in range(waiting[m], 4):
                rows[m, k], factors[m, k] = rows[m, 0], 0
            _add_four(K, rows[m], factors[m], out[m])
    release(scratch, ZERO)


@inner
def _add_four(K: Matrix, rows: Index, factors: Vector, out: Vector) -> None:
    A, B, C, D = K[rows[0]], K[rows[1]], K[rows[2]], K[rows[3]]
    a, b, c, d = factors[0], factors[1], factors[2], factors[3]
    for j in range(len(out)):
        if K.itemsize == 4:
            out[j] += a * A[j] + b * B[j] + c * C[j] + d * D[j]
        else:
            out[j] = fma(d, D[j], fma(c, C[j], fma(b, B[j], fma(a, A[j], out[j]))))
