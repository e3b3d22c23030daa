"""Draws the slices of a dynamic network, each given the one before."""

from collections.abc import Collection, Mapping

import numpy as np

from tracker.networks import Network
from tracker.networks.evidence import Findings
from tracker.networks.sampling.forward import forward
from tracker.networks.sampling.program import compile_program


class SliceSampler:
    """Ancestral sampling of the nodes other than those `carried` from the slice before."""

    def __init__(self, network: Network, carried: Collection[str]) -> None:
        self._program = program = compile_program(network, Findings(), network.nodes)
        self._own = {name: row for name, row in program.rows.items() if name not in carried}
        self._rows = np.array(list(self._own.values()), np.int64)

    def draw(self, before: Mapping[str, float], random: np.random.Generator) -> dict[str, float]:
        """Each node's number, or the position of its state, given those of carried nodes."""
        program = self._program
        values = np.zeros((len(program.rows), 1))
        for name, position in before.items():
            values[program.rows[name]] = position
        arrays = program.nodes, program.edges, program.numbers, program.observed
        forward(*arrays, self._rows, False, values, np.zeros(1), random)
        return {name: values.item(row) for name, row in self._own.items()}
