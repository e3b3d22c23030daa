"""The part of a network that can be written as tables over discrete variables, with the evidence put in."""

import math
from dataclasses import dataclass

import numpy as np

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.nodes import Gaussian, NoisyMax, Regression, Table
from tracker.networks.sampling.program import SIZE, Program
from tracker.numerics.gaussian import log_density
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats

Factor = tuple[tuple[int, ...], Floats]
"""Rows of the program, and a table with an axis for each."""
LARGEST_REGRESSION = 1 << 16


@dataclass(frozen=True)
class Factors:
    """The tables that a proposal is built from, and the rows of the program that they cover."""

    tables: list[Factor]
    """Logarithms. Their sum is the log-probability of the covered nodes and the findings on them."""
    sizes: list[int]
    """The number of states of each row of the program, then of each variable added to split a noisy-MAX."""
    covered: set[int]


def tabulate(network: Dag, findings: Findings, program: Program) -> Factors:
    """Covers the findings and their ancestors, except those below an unobserved continuous variable."""
    rows, sizes = program.rows, program.nodes[:, SIZE].tolist()
    hard = {rows[name]: state for name, state in findings.hard.items()}
    relevant, known = network.ancestry(findings.names()), {*findings.hard, *findings.values}
    tables: list[Factor] = []
    covered = set()
    for name, row in rows.items():
        node = network.nodes[name]
        if name not in relevant or not known.issuperset(node.parents):
            continue
        scope = tuple(rows[parent] for parent in node.parents if parent not in findings.values)
        values = np.array([findings.values[parent] for parent in node.parents if parent in findings.values])
        if isinstance(node, Table):
            tables.append(((*scope, row), log(node.probabilities)))
        elif isinstance(node, NoisyMax) and hard.get(row) == node.severity[0]:
            # An absent effect means that every draw was absent, which ties no parent to another.
            tables.append(((row,), log(node.leak)))
            tables += [((at, row), log(effect)) for at, effect in zip(scope, node.effects, strict=True)]
        elif isinstance(node, NoisyMax):
            tables += _chain(node, scope, row, sizes)
        elif isinstance(node, Gaussian) and name in findings.values:
            score = (findings.values[name] - node.intercept - node.slopes @ values) / node.sd
            tables.append((scope, np.asarray(log_density(score, node.sd))))
        elif isinstance(node, Regression) and math.prod(sizes[at] for at in scope) <= LARGEST_REGRESSION:
            tables.append(((*scope, row), node.given({}, findings.values).log_table()))
        else:
            continue
        if name in findings.soft:
            tables.append(((row,), log(findings.soft[name])))
        known.add(name)
        covered.add(row)
    reduced = [
        (
            tuple(at for at in scope if at not in hard),
            np.asarray(table[tuple(hard.get(at, slice(None)) for at in scope)]),
        )
        for scope, table in tables
    ]
    return Factors(reduced, sizes, covered)


def _chain(node: NoisyMax, parents: tuple[int, ...], row: int, sizes: list[int]) -> list[Factor]:
    """A running maximum that takes in one parent at a time. Appends its new variables to `sizes`."""
    size = len(node.states)
    links = [*range(len(sizes), len(sizes) + len(parents)), row]
    sizes += [size] * len(parents)
    rank = np.argsort(node.severity)
    severer = np.maximum.outer(rank, rank)[:, :, None] == rank
    return [((links[0],), log(node.leak))] + [
        ((links[k], parent, links[k + 1]), log(effect @ severer))
        for k, (parent, effect) in enumerate(zip(parents, node.effects, strict=True))
    ]
