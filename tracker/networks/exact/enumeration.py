"""The reference method: the whole joint distribution, written out as one table."""

import math
from collections.abc import Collection

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.exact.elimination import product
from tracker.networks.exact.factors import Factor, TooDense, factorise, sizes_of

MOST_ENTRIES = 2**23


def enumerate_joint(network: Dag, names: Collection[str], findings: Findings) -> Factor:
    """log P(the unobserved among `names`, findings)."""
    free = tuple(name for name in network.order if name in names and name not in findings.hard)
    if math.prod(max(2, len(network.nodes[name].states)) for name in free) > MOST_ENTRIES:
        raise TooDense(f"its joint distribution has more than {MOST_ENTRIES:,} entries")
    factors = factorise(network, names, findings, MOST_ENTRIES * max(map(len, network.positions.values())))
    return Factor(free, product(factors, free, sizes_of(factors)))
