"""A Bayesian network's questions, answered exactly where the estimated cost allows, and else by sampling.

Samplers, hybrid solvers and parsers are imported at first use, since loading takes longer than a small query.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from tracker.errors import TrackerError, excerpt, suggest
from tracker.networks.dag import Dag
from tracker.networks.evidence import Evidence, Findings, ImpossibleEvidence, resolve
from tracker.networks.exact import solver
from tracker.networks.exact.factors import TooDense
from tracker.networks.results import Explanation, Joint, Marginals, Probability
from tracker.numerics.log_tables import probabilities
from tracker.numerics.types import Floats

SAMPLES = 100_000
CONDITIONAL_GAUSSIAN = "conditional_gaussian"
SAMPLING_METHODS = ("prior", "rejection", "likelihood_weighting", "importance", "gibbs")
METHODS = ("auto", *solver.METHODS, CONDITIONAL_GAUSSIAN, *SAMPLING_METHODS)
LARGEST_JOINT = 2**22
FEW_VARIABLES, FEW_ENTRIES = 80, 20_000
"""Within these, eliminating for every variable in turn is quicker than loading a kernel."""


class Network(Dag):
    """An immutable Bayesian network. What a method needs is compiled at its first use, and kept.

    Every question takes `method`: `auto` chooses from the estimated cost, and the answer names the choice.
    `samples` and `seed` matter only if that is a sampling method.
    """

    def query(
        self,
        evidence: Evidence | None = None,
        variables: Sequence[str] | None = None,
        *,
        method: str = "auto",
        samples: int = SAMPLES,
        seed: int = 0,
    ) -> Marginals:
        """The posterior of each variable: by default all of them, observed ones included."""
        names = None if variables is None else self.names(variables)
        return self._marginals(self.findings(evidence), names, method, samples, seed)

    def flat_query(
        self, variables: Sequence[str], *, method: str = "auto", samples: int = SAMPLES, seed: int = 0
    ) -> Callable[[Evidence], Floats]:
        """`query` for much evidence in turn: the probabilities of discrete variables' states, end to end."""
        names = self.names(variables)
        if method in ("auto", solver.JUNCTION_TREE) and (read := self._exact.flat_marginals(names)):
            return lambda evidence: read(self.findings(evidence))

        def ask(evidence: Evidence) -> Floats:
            answer = self._marginals(self.findings(evidence), names, method, samples, seed)
            return np.array([p for name in names for p in answer[name].values()])

        return ask

    def joint(
        self,
        variables: Sequence[str],
        evidence: Evidence | None = None,
        *,
        method: str = "auto",
        samples: int = SAMPLES,
        seed: int = 0,
    ) -> Joint:
        """The posterior of some discrete variables together."""
        return self._joint(self.findings(evidence), self.names(variables), method, samples, seed)

    def probability(
        self,
        proposition: str,
        given: str | Evidence | None = None,
        *,
        evidence: Evidence | None = None,
        method: str = "auto",
        samples: int = SAMPLES,
        seed: int = 0,
    ) -> Probability:
        """P(proposition | given, evidence), as in `probability("Flu=yes or Cold=yes | not Fever=no")`."""
        from tracker.networks.propositions import Gates

        if given is not None and not isinstance(given, str):
            evidence = {**given, **(evidence or {})}
            given = None
        findings, gates = self.findings(evidence), Gates(self)
        asked, *conditions = gates.add(proposition) + (gates.add(given) if given else [])
        needed = self.ancestry([*gates.tested, *findings.names()])
        extended = Network([*(node for name, node in self.nodes.items() if name in needed), *gates.nodes])
        known = replace(findings, hard=findings.hard | dict.fromkeys(conditions, 1))
        try:
            joint = extended._joint(known, [asked], method, samples, seed)
        except ImpossibleEvidence:
            raise ImpossibleEvidence(
                f"what is given for {excerpt(proposition)} has probability zero"
            ) from None
        error = None if joint.standard_errors is None else float(joint.standard_errors[1])
        return Probability(joint["true"], joint.method, error)

    def evidence_probability(
        self, evidence: Evidence | None, *, method: str = "auto", samples: int = SAMPLES, seed: int = 0
    ) -> Probability:
        """P(evidence), which may be 0. For a great many findings, use a query's `log_evidence`."""
        findings = self.findings(evidence)
        try:
            answer = self._marginals(findings, [], method, samples, seed)
        except ImpossibleEvidence:
            return Probability(0.0, method)
        if answer.log_evidence is None:
            raise TrackerError(f"{answer.method} sampling does not estimate the probability of the evidence")
        p = float(probabilities(np.array(answer.log_evidence)))
        return Probability(p, answer.method, p * answer.errors["log_evidence"] if answer.errors else None)

    def most_probable(self, evidence: Evidence | None = None, *, method: str = "auto") -> Explanation:
        """The most probable explanation: the likeliest states of all the variables together."""
        findings = self.findings(evidence)
        _check(method, ("auto", solver.ELIMINATION, solver.ENUMERATION))
        if self._continuous:
            raise TrackerError(
                f"an explanation needs a discrete network, but {min(self._continuous)} is continuous"
            )
        try:
            return self._exact.most_probable(findings, solver.ELIMINATION if method == "auto" else method)
        except TooDense as error:
            raise TooDense(
                f"the network is too dense to find its most probable explanation: {error}"
            ) from None

    def prior(self, name: str) -> Floats:
        """The probability of each state of a discrete variable, before any evidence."""
        if name not in self._priors:
            self._priors[name] = np.array(list(self.query(None, [name])[name].values()))
        return self._priors[name]

    def findings(self, evidence: Evidence | None) -> Findings:
        """Evidence as inference takes it, checked against the network. Missing values are left out."""
        return resolve(self, evidence, self.prior)

    @cached_property
    def one_off_method(self) -> str:
        """The `method` that answers soonest in a program that asks only a few questions."""
        tables = len(self.nodes) == len(self._exact.compiled) <= FEW_VARIABLES
        return solver.ELIMINATION if tables and self._exact.entries("auto", 1) <= FEW_ENTRIES else "auto"

    def table_bytes(self, variables: Sequence[str] | None = None, *, method: str = "auto") -> int:
        """Roughly the size of the discrete tables that `query` may work through; 0 for a sampling method."""
        count = len(self.nodes if variables is None else variables)
        return 0 if method in SAMPLING_METHODS else 8 * self._exact.entries(method, count)

    @cached_property
    def _priors(self) -> dict[str, Floats]:
        return {}

    @cached_property
    def _exact(self) -> solver.ExactSolver:
        return solver.ExactSolver(self)

    @cached_property
    def _continuous(self) -> set[str]:
        return {name for name, node in self.nodes.items() if not node.states}

    def _marginals(
        self, findings: Findings, names: Sequence[str] | None, method: str, samples: int, seed: int
    ) -> Marginals:
        _check(method, METHODS)
        if method not in SAMPLING_METHODS:
            try:
                if method != CONDITIONAL_GAUSSIAN and self._discrete(findings, names, method):
                    return self._exact.marginals(findings, names, method)
                from tracker.networks import hybrid

                return hybrid.solve(self, findings, list(self.nodes) if names is None else names)
            except TooDense as error:
                _refuse_unless_auto(method, error)
        from tracker.networks import sampling

        return sampling.estimate(self, findings, names, method, samples, seed)

    def _joint(self, findings: Findings, names: Sequence[str], method: str, samples: int, seed: int) -> Joint:
        _check(method, ("auto", solver.ELIMINATION, solver.ENUMERATION, *SAMPLING_METHODS))
        if not names:
            raise TrackerError("a joint query needs at least one variable")
        if continuous := sorted(self._continuous.intersection(names)):
            raise TrackerError(f"a joint query takes discrete variables, but {continuous[0]} is continuous")
        states = tuple(self.nodes[name].states for name in names)
        shape = self.shape(names)
        if math.prod(max(size, 2) for size in shape) > LARGEST_JOINT:
            raise TrackerError(f"a joint query may have at most {LARGEST_JOINT:,} combinations of states")
        if method not in SAMPLING_METHODS and self._discrete(findings, names, method):
            try:
                table = self._exact.joint(findings, names, method)
                return Joint(tuple(names), states, table, solver.ELIMINATION if method == "auto" else method)
            except TooDense as error:
                _refuse_unless_auto(method, error)
        elif method == "auto":
            from tracker.networks import hybrid

            with suppress(TooDense):
                return hybrid.joint(self, findings, names)
        from tracker.networks import sampling

        free = [name for name in names if name not in findings.hard]
        draws = sampling.weighted(self, findings, free, method, samples, seed)
        codes = np.zeros(len(draws.weights), dtype=np.int32)
        for name, size in zip(names, shape, strict=True):
            codes = codes * size + (draws.columns[name] if name in free else findings.hard[name])
        p, errors = draws.frequencies(codes, math.prod(shape))
        return Joint(tuple(names), states, p.reshape(shape), draws.method, errors.reshape(shape))

    def _discrete(self, findings: Findings, names: Sequence[str] | None, method: str) -> bool:
        """Whether only discrete variables bear on the question. If not, refuses a method that needs it."""
        found = self._continuous
        if found and names is not None:
            found = found & self.ancestry([*names, *findings.names()])
        if found and method in solver.METHODS:
            raise TrackerError(f"{method} takes discrete variables, but {min(found)} is continuous; use auto")
        return not found


def _check(method: str, known: tuple[str, ...]) -> None:
    if method not in known:
        raise TrackerError(f"{excerpt(method)} is not a method for this question; {suggest(method, known)}")


def _refuse_unless_auto(method: str, error: TooDense) -> None:
    if method != "auto":
        raise TooDense(
            f"the network is too dense for {method}: {error}; the method auto would sample"
        ) from None
