"""Runs operations on a belief: one step's for the filter, or a whole log's for a fit."""

import math

import numpy as np

from tracker.estimators.localisation import code, setting
from tracker.estimators.localisation.layout import (
    AGITATION,
    COUNT,
    PLACED,
    THETA,
    TRACK,
    UNIFORM,
    UNMIXED,
    ZEROED,
    Workspace,
)
from tracker.estimators.localisation.mixture import (
    at,
    heaviest,
    reduce,
    renew,
    split_gyros,
    split_headings,
    switch,
)
from tracker.estimators.localisation.motion import LEVELS, coast, drive, follow_globe, follow_odometry
from tracker.estimators.localisation.update import may_grow, note_fit, read
from tracker.numerics.bundles import routine
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats

_UNDER_STRAIN = 2
"""Those by which the errors of wheels may always pass the config's, if the readings call for that."""
_SOON, _USUALLY, _SELDOM = 0.5, 10.0, 100.0
"""Seconds between two mixings of the levels, between changes to a neighbouring one, and between leaps."""
_GAPS = 4.0
"""The usual gaps between readings for which a level lasts at least."""
_STEADIER = 10.0
"""How much longer the errors of wheels keep their size than a free motion's do."""


@routine
def _mix(m: Workspace, op: Floats) -> None:
    """Ahead of a motion, which coasts if the first value is set. The second is the usual gap."""
    low = -LEVELS if op[code.VALUE] else -int(math.log(m.settings[setting.NOISE_RANGE]) / math.log(3.0) + 0.5)
    high = max(-low, _UNDER_STRAIN * may_grow(m, AGITATION))
    waited = m.track[UNMIXED] = m.track[UNMIXED] + op[code.ELAPSED]
    stray = False
    for index in range(int(m.track[COUNT])):
        stray |= not low <= m.pool[index, AGITATION] <= high
    if stray or (high and waited >= _SOON):
        # What is seldom heard keeps its ways for some of its gaps, as a phone does that lies at home.
        lasting = max(op[code.VALUE + 1] * _GAPS / _USUALLY, 1.0) if op[code.VALUE] else _STEADIER
        m.track[UNMIXED], waited = 0.0, waited / lasting
        switch(m, AGITATION, -math.expm1(-waited / _USUALLY), -math.expm1(-waited / _SELDOM), low, high)


@routine
def run(m: Workspace, op: Floats) -> float:
    """One operation, which it may rewrite. Returns its log-likelihood. What may be in any pose stays so."""
    kind, log_likelihood = op[code.KIND], 0.0
    if kind == code.SET:
        m.settings[int(op[code.VALUE])] = op[code.VALUE + 1]
    elif kind == code.FORGET:
        for index in range(int(m.track[COUNT])):
            renew(m, m.pool[index], int(op[code.VALUE]), 0.0, 1.0)
    elif kind == code.SUSPECT:
        note_fit(m.track, 0.0, int(op[code.VALUE]), 0.0)
    elif kind > code.COAST:
        log_likelihood = read(m, op)
        if m.outdoors:
            follow_globe(m)
    elif not m.track[PLACED] and m.pool[heaviest(m), at(m, THETA, THETA)] >= UNIFORM:
        return 0.0
    elif kind == code.SWITCH:
        _mix(m, op)
    elif kind == code.SPLIT:
        if m.settings[setting.GYRO_BIAS_SD] and not m.track[ZEROED]:
            m.track[ZEROED] = 1.0
            split_gyros(m)
        split_headings(m)
    elif kind == code.DRIVE:
        drive(m, op)
    elif kind == code.ODOMETRY:
        follow_odometry(m, op)
    else:
        coast(m, op)
    return log_likelihood


@in_place()
def load(m: Workspace, hypotheses: Floats, track: Floats, settings: Floats) -> None:
    """Copies a belief into the workspace."""
    for i in range(TRACK):
        m.track[i] = track[i]
    for i in range(len(settings)):
        m.settings[i] = settings[i]
    m.track[COUNT] = min(len(hypotheses), len(m.pool))
    for index in range(int(m.track[COUNT])):
        for i in range(hypotheses.shape[1]):
            m.pool[index, i] = hypotheses[index, i]


@kernel()
def advance(
    m: Workspace, hypotheses: Floats, track: Floats, settings: Floats, operations: Floats, untidy: bool
) -> tuple[Floats, Floats, float]:
    """The hypotheses, the track and the log-likelihood after some operations, which it may rewrite.

    `untidy` hypotheses are first normalised and merged, and their total weight counts as a likelihood.
    """
    load(m, hypotheses, track, settings)
    total = reduce(m) if untidy else 0.0
    for first in range(0, len(operations), code.WIDTH):
        total += run(m, operations[first : first + code.WIDTH])
    after, notes = np.empty((int(m.track[COUNT]), m.pool.shape[1])), np.empty(TRACK)
    for index in range(len(after)):
        for i in range(after.shape[1]):
            after[index, i] = m.pool[index, i]
    for i in range(TRACK):
        notes[i] = m.track[i]
    return after, notes, total
