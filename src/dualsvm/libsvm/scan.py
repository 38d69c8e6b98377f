"""The compiled reader of LIBSVM's lines. It knows plain ones; `lines` reads the rest and words the errors.

No library will do: NumPy's parsers take ten times as long, and that of Polars hangs in a forked process.
"""

import math
from typing import Any

import numpy as np

from dualsvm.runtime.jit import leaf

Array = np.ndarray  # Not from dualsvm.rows, which would make dsvm-scale import SciPy.

NEWLINE, SPACE, TAB, HASH, COLON, PLUS, MINUS, POINT, ZERO, E, Q, I, D = b"\n \t#:+-.0eqid"  # noqa: E741
REACH = 280  # Powers of ten beyond this could leave the range of normal numbers.
HALF = np.uint64(32)  # Bits. Two 64-bit numbers are multiplied by their halves.
LOW_HALF = np.uint64(2**32 - 1)
TENS = np.array([float(10**k) for k in range(23)])  # The ones that float64 holds exactly.


def _powers() -> tuple[Array, Array]:
    """Each 10^k as its leading 64 bits, rounded down, and the power of two that scales them."""
    wide = [(10**k << 1024) if k >= 0 else (1 << 1024) // 10**-k for k in range(-REACH, REACH + 1)]
    bits = [power >> (power.bit_length() - 64) for power in wide]
    return np.array(bits, np.uint64), np.array([power.bit_length() - 64 - 1024 for power in wide])


BITS, SCALES = _powers()


@leaf
def _nearest(digits: Any, power: int) -> float:
    """The float nearest to digits * 10^power, or NaN if 64 bits cannot tell (Lemire, Softw. Pract. Exp. 51, 2021)."""
    if abs(power) > REACH:
        return np.nan
    scale = SCALES[power + REACH] + 65
    while digits < np.uint64(2**63):
        digits = digits << np.uint64(1)
        scale = scale - 1
    bits = BITS[power + REACH]
    crossed = ((digits >> HALF) * (bits & LOW_HALF) >> HALF) + ((digits & LOW_HALF) * (bits >> HALF) >> HALF)
    product = np.int64(((digits >> HALF) * (bits >> HALF) + crossed) >> np.uint64(2))
    # Digits and bits were only ever dropped, so the true product is less than 8 above this one.
    return math.ldexp(float(product), scale + 1) if float(product - 1) == float(product + 8) else np.nan


@leaf
def scan(text: Array, leading: int, heads: Array, values: Array, indices: Array, counts: Array) -> tuple[int, Any]:
    """Fill the arrays from `text`, which ends in a newline. Return the count of rows, or -1 if one is not plain.

    Also return the numbers that are too hard to round: their place in `values` (or ~place in `heads`), start and end.
    """
    hard = [(0, 0, 0) for _ in range(0)]
    at = rows = entries = words = 0
    last = -1
    while at < len(text):
        char = text[np.uintp(at)]
        if char == SPACE or char == TAB:  # noqa: SIM109
            at += 1
            continue
        if char == HASH:
            while text[at] != NEWLINE:
                at += 1
            continue
        if char == NEWLINE:
            if 0 < words < leading:
                return -1, hard
            if words:
                counts[rows] = words - leading
                rows = rows + 1
            at = at + 1
            words = 0
            last = -1
            continue
        if words == leading and char == Q and text[at + 1] == I and text[at + 2] == D and text[at + 3] == COLON:
            while ZERO <= text[at + 4] < ZERO + 10:
                at += 1
            at += 4
            if text[at] > SPACE:
                return -1, hard
            continue
        if words >= leading:
            index = 0
            start = at
            while ZERO <= char < ZERO + 10:
                index = 10 * index + char - ZERO
                at = at + 1
                char = text[np.uintp(at)]
            if char != COLON or not 0 < at - start < 10 or index <= last:
                return -1, hard
            indices[np.uintp(entries)] = index
            last = index
            at = at + 1

        start = at
        digits = np.uint64(0)
        power = 0
        seen = False
        point = False
        at += (text[np.uintp(at)] == MINUS) | (text[np.uintp(at)] == PLUS)
        while True:
            char = text[np.uintp(at)]
            if ZERO <= char < ZERO + 10:
                if digits < np.uint64(10**18):
                    digits = np.uint64(10) * digits + np.uint64(char - ZERO)
                    power = power - point
                    seen = True
                else:
                    power += not point
            elif char == POINT and not point:
                point = True
            else:
                break
            at += 1
        if char | 32 == E:
            sign = 1 - 2 * (text[at + 1] == MINUS)
            exponent = 0
            at = first = at + 1 + ((text[at + 1] == MINUS) | (text[at + 1] == PLUS))
            while ZERO <= text[at] < ZERO + 10:
                exponent = 10 * exponent + text[at] - ZERO
                at = at + 1
            power = power + sign * exponent
            seen = seen and 0 < at - first < 5
            char = text[at]
        if not seen or not ((char == SPACE) | (char == NEWLINE) | (char == TAB) | (char == HASH)):
            return -1, hard
        if digits <= np.uint64(2**53) and abs(power) < len(TENS):  # Both are exact, so there is only one rounding.
            value = float(digits) / TENS[-power] if power < 0 else float(digits) * TENS[power]
        else:
            value = _nearest(digits, power) if digits else 0.0
        if np.isnan(value) or (value == 0 and text[start] == MINUS):  # A leaf may lose the sign of zero.
            hard.append((entries if words >= leading else ~(rows * leading + words), start, at))
        value = -value if text[np.uintp(start)] == MINUS else value
        if words >= leading:
            values[np.uintp(entries)] = value
            entries = entries + 1
        else:
            heads[rows * leading + words] = value
        words += 1
    return rows, hard
