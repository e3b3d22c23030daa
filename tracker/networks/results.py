"""What a query returns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tracker.numerics.types import Floats


class Marginals(dict[str, dict[str, Any]]):
    """Each variable's posterior: `{state: probability}`, or `mean`, `sd` and `quantiles` if continuous."""

    __slots__ = ("errors", "log_evidence", "method")

    def __init__(
        self,
        posteriors: Mapping[str, dict[str, Any]] | Iterable[tuple[str, dict[str, Any]]],
        method: str,
        log_evidence: float | None,
        errors: dict[str, Any] | None = None,
    ) -> None:
        dict.__init__(self, posteriors)
        self.method = method
        self.log_evidence = log_evidence
        """The natural logarithm of the evidence's probability or density; None if the method gives none."""
        self.errors = errors
        """None if the answer is exact; else standard errors, `ess` and `r_hat`."""

    def beliefs(self) -> dict[str, dict[str, Any]]:
        """The posteriors, shaped as in a posterior event."""
        return {
            name: posterior
            if "quantiles" in posterior and type(posterior["quantiles"]) is dict
            else {"probs": posterior}
            for name, posterior in self.items()
        }


class MixtureMarginals(Marginals):
    """An exact answer. `between` gives P(low < X < high) for each unobserved continuous variable."""

    __slots__ = ("between",)
    between: dict[str, Callable[[float, float], float]]


@dataclass(frozen=True, eq=False)
class Joint:
    """The posterior of several discrete variables together. Index it with one state of each."""

    variables: tuple[str, ...]
    states: tuple[tuple[str, ...], ...]
    probabilities: Floats
    """An axis for each variable."""
    method: str
    standard_errors: Floats | None = None
    """None if the answer is exact."""

    def __getitem__(self, key: str | tuple[str, ...]) -> float:
        chosen = (key,) if isinstance(key, str) else key
        at = tuple(states.index(state) for states, state in zip(self.states, chosen, strict=True))
        return float(self.probabilities[at])


class Probability(float):
    """A number that also says how it was found."""

    method: str
    standard_error: float | None
    """None if the answer is exact."""

    def __new__(cls, value: float, method: str = "", standard_error: float | None = None) -> "Probability":
        self = super().__new__(cls, value)
        self.method, self.standard_error = method, standard_error
        return self


@dataclass(frozen=True)
class Explanation:
    """The most probable state of all variables together."""

    states: dict[str, str]
    """Observed variables are included."""
    probability: float
    """Of these states, given the evidence."""
    log_probability: float
    """Its natural logarithm, which stays finite in a network of any size."""
    method: str
