"""A network's numbers from data: directly if it is complete, else by EM (Lauritzen 1995)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from tracker.errors import TrackerError
from tracker.learning.networks.cases import Cases
from tracker.learning.networks.counting import Families, fit_tables, has_gap
from tracker.learning.networks.expectation import Expectation
from tracker.learning.networks.nodes import fit_node
from tracker.networks import Network, Table
from tracker.networks.graph import markov_blanket
from tracker.networks.nodes import Node
from tracker.numerics.types import Floats

Progress = Callable[[str], None]

_LAID_OUT: WeakKeyDictionary[Network, Families | None] = WeakKeyDictionary()
"""Folds and resamples fit one structure many times. None stands for one that is not all free tables."""


@dataclass(frozen=True)
class Learned:
    """A fitted network, and how EM fared if it was needed."""

    network: Network
    history: tuple[float, ...] = ()
    """The log-likelihood at each iteration of EM, ending with the network's; empty if it took no EM."""
    converged: bool = True


def learn_parameters(
    like: Network,
    cases: Cases,
    *,
    prior: float = 1.0,
    restarts: int = 3,
    iterations: int = 200,
    tolerance: float = 1e-5,
    seed: int = 0,
    progress: Progress = lambda message: None,
) -> Learned:
    """A network with the structure and kinds of node of `like`. A variable with no values is hidden.

    `prior` is the total pseudo-count for each distribution; 0 gives maximum likelihood. With hidden
    variables, EM starts from the numbers of `like` and then `restarts` times at random. It stops when
    the log-likelihood of a row changes by less than `tolerance`.
    """
    if not 0 <= prior < math.inf:
        raise TrackerError("the prior must be a finite number of rows, from 0")
    if counted := _by_counting(like, cases, prior):
        return Learned(counted)
    cases = cases.on(like)
    gappy = [name for name, column in cases.columns.items() if has_gap(column)]
    hidden = [name for name in gappy if np.isnan(cases.columns[name]).all()]
    for name in hidden:
        if not cases.states[name]:
            raise TrackerError(f"{name} is continuous and has no values; only a discrete node can be hidden")
    tables = [node for node in like.nodes.values() if isinstance(node, Table)]
    if not any(node.deterministic for node in tables) and not any(cases.states[name] for name in gappy):
        return Learned(Network(_directly(like, cases, prior).values(), like.name))

    expectation, rng = Expectation(like.nodes, cases), np.random.default_rng(seed)
    starts: list[Mapping[str, Node]] = [_directly(like, cases, prior or 1.0)]
    if hidden:
        guesses = [_guess(like, cases, hidden, rng) for _ in range(restarts)]
        starts = [like.nodes, *(_directly(like, guess, prior or 1.0) for guess in guesses)]
    runs = []
    for number, nodes in enumerate(starts, 1):
        history: list[float] = []
        while True:
            weights, total = expectation.weights(nodes)
            converged = bool(history) and abs(total - history[-1]) <= tolerance * len(cases)
            history.append(total)
            done = converged or len(history) > iterations
            if done or len(history) % 10 == 1:
                progress(
                    f"EM, start {number} of {len(starts)}, iteration {len(history) - 1}: "
                    f"log-likelihood {total / len(cases):.4f} a row"
                )
            if done:
                break
            nodes = {
                name: fit_node(node, cases.states, expectation.families[name].columns, weights[name], prior)
                for name, node in nodes.items()
            }
        runs.append(Learned(Network(nodes.values(), like.name), tuple(history), converged))
    # A random start may swap the meanings of hidden states, so it has to be clearly better.
    best = max(runs, key=lambda run: run.history[-1])
    return best if best.history[-1] - runs[0].history[-1] > 3 + 100 * tolerance * len(cases) else runs[0]


def log_likelihoods(network: Network, cases: Cases) -> Floats:
    """The log-probability, or log-density, of what each row observes."""
    return Expectation(network.nodes, cases.on(network)).log_likelihoods(network.nodes)


def predict(network: Network, cases: Cases, name: str) -> Floats:
    """Shape (rows, states): a discrete variable's posterior given the rest of each row."""
    hidden = cases.on(network).without([network.node(name).name])
    return Expectation(network.nodes, hidden).marginals(network.nodes, [name])[name]


def _by_counting(like: Network, cases: Cases, prior: float) -> Network | None:
    """The whole answer, if every node is a free table and every row is complete."""
    if like not in _LAID_OUT:
        tables = _free_tables(like)
        _LAID_OUT[like] = Families(tables) if len(tables) == len(like.nodes) else None
    if not (families := _LAID_OUT[like]):
        return None
    for name, node in like.nodes.items():
        if name not in cases.columns or cases.states[name] != node.states:
            return None
    codes, gappy = families.encode(cases.columns)
    # Shares of counts need no checking, which would take as long.
    return None if gappy else Network.unchecked(families.fit(codes, None, prior), like.order, like.name)


def _free_tables(network: Network) -> list[Table]:
    return [node for node in network.nodes.values() if isinstance(node, Table) and not node.deterministic]


def _directly(like: Network, cases: Cases, prior: float) -> dict[str, Node]:
    """Each node from the rows that have its whole family."""
    fitted = fit_tables(_free_tables(like), cases.columns, None, prior)
    for name in like.nodes.keys() - fitted.keys():
        node = like.nodes[name]
        fitted[name] = fit_node(node, cases.states, cases.family(node), np.ones(len(cases)), prior)
    return {name: fitted[name] for name in like.nodes}


def _guess(like: Network, cases: Cases, hidden: list[str], rng: np.random.Generator) -> Cases:
    """Splits the rows along a random mixture of each hidden node's neighbours, which breaks symmetry."""
    columns = dict(cases.columns)
    for name in hidden:
        score = 0.3 * rng.standard_normal(len(cases))
        for near in markov_blanket(like, name):
            if not np.isnan(column := columns[near]).all():
                score += rng.normal() * np.nan_to_num(column - np.nanmean(column)) / (np.nanstd(column) or 1)
        columns[name] = (score.argsort().argsort() * len(cases.states[name]) // len(cases)).astype(float)
    return Cases(cases.states, columns)
