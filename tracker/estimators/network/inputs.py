"""How each input's readings become evidence on a node."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence

from tracker.errors import Invalid, suggest
from tracker.estimators.network.config import FindingConfig, NetworkConfig
from tracker.estimators.protocol import Input, Parser, Value
from tracker.models.observations import certainty_warning, normal_log_likelihoods
from tracker.models.scale import Scale
from tracker.models.soft_evidence import SoftEvidenceParser
from tracker.networks.nodes import Gaussian, Node, Table
from tracker.values import LARGEST, Choice, Number

RESERVED = ("ts", "id")
"""Keys that every reading has."""
_FAR = 1e6
"""Times the size of the edges."""


class Bins:
    """Parses a number into the state of its bin."""

    takes_numbers = True

    def __init__(self, name: str, config: FindingConfig, node: Node) -> None:
        self._edges: Sequence[float] = config.edges or ()
        # The engine sees only the bin, so an absurd number has to be refused here.
        far = min(LARGEST, _FAR * max(1.0, *map(abs, self._edges)))
        self._number = Number(
            -far if config.min is None else config.min, far if config.max is None else config.max
        )
        self._states = config.states or node.states
        self.states, self.form = node.states, Choice(node.states).form
        for position, state in enumerate(self._states):
            if state not in node.states:
                problem = f"{node.name} has no state {state!r}; {suggest(state, node.states)}"
                raise Invalid(problem, "inputs", name, "states", position)
        if len(self._states) != len(self._edges) + 1:
            problem = (
                f"these edges make {len(self._edges) + 1} bins, for {len(self._states)} states; "
                "list the state of each bin in 'states'"
            )
            raise Invalid(problem, "inputs", name, "edges")

    def __call__(self, raw: object) -> str | None:
        number = self._number(raw)
        return None if number is None else self._states[bisect_right(self._edges, number)]

    def example(self, state: str) -> float | None:
        """A number in the first bin of this state, if it has one."""
        lowest = max(self._edges[0] - 1, self._number.low)
        return (lowest, *self._edges)[self._states.index(state)] if state in self._states else None


def complete_inputs(config: NetworkConfig) -> dict[str, FindingConfig]:
    """Every input, listed or implied, with its `node` and `expires` filled in."""
    nodes = config.network.nodes
    inputs: dict[str, FindingConfig] = {}
    observers: dict[str, str] = {}
    for name, source in config.inputs.items():
        node = source.node or name
        if node not in nodes:
            problem = f"the network has no node {node!r}; {suggest(node, nodes)}"
            raise Invalid(problem, "inputs", name, "node")
        if not source.soft and observers.setdefault(node, name) != name:
            problem = (
                f"{observers[node]} already gives {node} its value, and the two could disagree; "
                "give each sensor a child node of its own"
            )
            raise Invalid(problem, "inputs", name)
        inputs[name] = source.model_copy(update={"node": node, "expires": source.expires or config.expires})
    if config.other_inputs:
        # A column of labels must not also be read as evidence.
        taken = {*inputs, *observers, *config.table.labels, *RESERVED}
        inputs |= {
            node: FindingConfig(node=node, expires=config.expires) for node in nodes if node not in taken
        }
    if not inputs:
        raise Invalid("the model has no inputs", "inputs")
    return inputs


def certainty_warnings(nodes: Mapping[str, Node], inputs: Mapping[str, FindingConfig]) -> Iterable[Invalid]:
    """A warning for each sensor, an observed table without children, that can rule out a parent's state."""
    parents = {parent for node in nodes.values() for parent in node.parents}
    for name, source in inputs.items():
        node = nodes[source.node or name]
        if source.soft or node.name in parents or not isinstance(node, Table) or node.deterministic:
            continue
        for axis, parent in enumerate(node.parents):
            others = tuple(other for other in range(len(node.parents)) if other != axis)
            for state, reading in zip(*(node.probabilities.max(axis=others) == 0).nonzero(), strict=True):
                ruled_out = [f"{parent} = {nodes[parent].states[state]!r}"]
                yield certainty_warning(name, node.states[reading], ruled_out, "", "inputs", name)


def refuse_absurd(node: Node, value: Value) -> None:
    """Raises `Conflict` for a number that no states of a node's discrete parents come near."""
    if isinstance(node, Gaussian) and not node.slopes.size:
        normal_log_likelihoods(node.name, value, node.intercept, node.sd)


def build_input(name: str, config: FindingConfig, node: Node) -> Input:
    """An input that gives this node a finding, with the parser and the scale that suit the node."""
    scale = None
    if isinstance(node, Gaussian):
        normals = list(zip(node.intercept.ravel().tolist(), node.sd.ravel().tolist(), strict=True))
        scale = None if node.slopes.size else Scale.of_states([[(1.0, *normal)] for normal in normals])
    return Input(config, _parser(name, config, node), scale)


def _parser(name: str, config: FindingConfig, node: Node) -> Parser:
    if not node.states:
        if config.soft or config.edges:
            problem = f"{node.name} is continuous, so it takes its number as it is"
            raise Invalid(problem, "inputs", name, "edges" if config.edges else "evidence")
        return Number(config.min, config.max)
    if config.edges:
        return Bins(name, config, node)
    for bound in ("min", "max"):
        if getattr(config, bound) is not None:
            raise Invalid(f"{node.name} has states, so a number needs 'edges'", "inputs", name, bound)
    return SoftEvidenceParser(name, config, node.states) if config.soft else Choice(node.states)
