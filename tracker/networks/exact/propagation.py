"""Hugin propagation (Jensen, Lauritzen and Olesen 1990) over a tree that is flattened into arrays.

It runs on probabilities, which is fast, and notices if one underflows. The caller then runs it on logarithms.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tracker.numerics.kernels import in_place
from tracker.numerics.types import Floats

Offsets = NDArray[np.uint32]

UNOBSERVED, SOFT = -1, -2
SAFE = 1e-290
"""Products are trusted down to here. The margin leaves room to scale and divide them."""
TINY = float(np.finfo(float).tiny)

# The columns of the layout, which has a row for each clique, parents first.
TABLE, SIZE, MESSAGE, WIDTH, OWN_INDEX, PARENT_INDEX, PARENT, PROBE = range(8)


@in_place()
def _multiply(table: Floats, message: Floats, index: Offsets, logs: bool) -> bool:
    """table[i] *= message[index[i]]. Returns whether a product underflowed."""
    lost = False
    if logs:
        for i in range(len(table)):
            table[i] += message[index[i]]
    else:
        for i in range(len(table)):
            a, b = table[i], message[index[i]]
            table[i] = a * b
            lost |= (a * b < SAFE) & (a > 0) & (b > 0)
    return lost


@in_place()
def _project(table: Floats, message: Floats, index: Offsets, logs: bool) -> None:
    """message[j] = the sum of table[i] where index[i] = j."""
    for j in range(len(message)):
        message[j] = -np.inf if logs else 0.0
    if logs:
        for i in range(len(table)):
            message[index[i]] = np.logaddexp(message[index[i]], table[i])
    else:
        for i in range(len(table)):
            message[index[i]] += table[i]


@in_place()
def _rescale(source: Floats, target: Floats, logs: bool) -> float:
    """Divides by the largest entry, and returns its logarithm."""
    peak = -np.inf
    for j in range(len(source)):
        peak = max(peak, source[j])
    for j in range(len(source)):
        target[j] = source[j] - peak if logs else source[j] / peak
    return float(peak if logs else np.log(peak))


@in_place()
def _observe(table: Floats, finding: int, soft: Floats, logs: bool) -> bool:
    """Writes a finding's likelihood. Returns whether it underflowed."""
    lost = False
    for i in range(len(table)):
        if finding == SOFT:
            table[i] = soft[i] if logs else math.exp(soft[i])
            lost |= not logs and table[i] < SAFE and soft[i] > -np.inf
        elif finding in (UNOBSERVED, i):
            table[i] = 0.0 if logs else 1.0
        else:
            table[i] = -np.inf if logs else 0.0
    return lost


@in_place()
def _normalise(table: Floats, logs: bool) -> None:
    """Leaves probabilities that sum to 1, and are 0 only where impossible."""
    total = 0.0
    for i in range(len(table)):
        if logs:
            table[i] = max(math.exp(table[i]), TINY) if table[i] > -np.inf else 0.0
        total += table[i]
    for i in range(len(table)):
        table[i] /= total


@in_place(nogil=True)
def propagate(
    layout: NDArray[np.int64],
    indices: Offsets,
    tables: Floats,
    sent: Floats,
    scratch: Floats,
    findings: NDArray[np.int64],
    soft: Floats,
    logs: bool,
) -> float:
    """Turns the probes' `tables` into posteriors, and returns log P(evidence), or NaN after an underflow.

    `tables` starts as the product of each clique's factors. `findings` has a state, UNOBSERVED or SOFT
    for each probe, and `soft` has log likelihoods of at most 0, placed as the probes are in `tables`.
    """
    log_evidence = 0.0
    lost = False
    for c in range(len(layout) - 1, 0, -1):
        start, size, probe = layout[c, TABLE], layout[c, SIZE], layout[c, PROBE]
        table = tables[start : start + size]
        if probe >= 0:
            lost |= _observe(table, findings[probe], soft[start : start + size], logs)
        message = sent[layout[c, MESSAGE] : layout[c, MESSAGE] + layout[c, WIDTH]]
        _project(table, message, indices[layout[c, OWN_INDEX] :], logs)
        if probe >= 0 and findings[probe] == UNOBSERVED:
            continue
        log_evidence += _rescale(message, scratch, logs)
        if lost or log_evidence == -np.inf:
            return np.nan if lost else -np.inf
        p = layout[c, PARENT]
        parent = tables[layout[p, TABLE] : layout[p, TABLE] + layout[p, SIZE]]
        lost |= _multiply(parent, scratch, indices[layout[c, PARENT_INDEX] :], logs)

    root = tables[layout[0, TABLE] : layout[0, TABLE] + 1]
    log_evidence += _rescale(root, root, logs)
    for c in range(1, len(layout)):
        p = layout[c, PARENT]
        parent = tables[layout[p, TABLE] : layout[p, TABLE] + layout[p, SIZE]]
        ratio = scratch[: layout[c, WIDTH]]
        _project(parent, ratio, indices[layout[c, PARENT_INDEX] :], logs)
        message = sent[layout[c, MESSAGE] :]
        for j in range(len(ratio)):
            # Where the message was zero the ratio already is, and stays so.
            if logs:
                ratio[j] -= message[j] if message[j] > -np.inf else 0.0
            else:
                ratio[j] /= max(message[j], TINY)
                lost |= (ratio[j] > 0) & (ratio[j] < SAFE)
        table = tables[layout[c, TABLE] : layout[c, TABLE] + layout[c, SIZE]]
        lost |= _multiply(table, ratio, indices[layout[c, OWN_INDEX] :], logs)
        if layout[c, PROBE] >= 0:
            _normalise(table, logs)
    return np.nan if lost else log_evidence
