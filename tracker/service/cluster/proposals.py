"""How the nodes agree on another config.

1. The node that is told to reload stores the config's files, and proposes it in the roster.
2. Every node loads it and checks it against its own partitions. One refusal ends the proposal.
3. Once all have accepted, and every partition is checked, it is the roster's config, which each node adopts.
4. The intake puts that in every partition's log, and each partition applies it there.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from tracker.errors import TrackerError
from tracker.service.cluster.roster import Membership, ProposedConfig, Roster
from tracker.service.tasks import wait_until


async def propose(membership: Membership, fingerprint: str) -> None:
    """Returns once the config is the cluster's. Raises if some node refuses it."""
    node = membership.node

    def table(roster: Roster) -> None:
        if not roster.proposal:
            roster.proposal, roster.refusal = ProposedConfig(fingerprint, node), ""

    while not await membership.amend(table):
        await wait_until(lambda: not membership.roster.proposal)
    await wait_until(lambda: not (it := membership.roster.proposal) or it.author != node)
    if (roster := membership.roster).config_record.fingerprint != fingerprint:
        raise TrackerError(roster.refusal or "another config was proposed at the same time")


async def keep_voting(
    membership: Membership, examine: Callable[[str], Awaitable[None]], loaded: Callable[[], set[int] | None]
) -> None:
    """Runs until cancelled. `examine` raises `TrackerError` for a fingerprint that this node refuses.

    `loaded` gives the node's partitions, or None unless all of them have the cluster's config.
    """
    while True:
        proposal, node = membership.roster.proposal, membership.node
        if proposal and (partitions := loaded()) is not None:
            try:
                if node not in proposal.accepted or partitions - set(proposal.checked):
                    await examine(proposal.fingerprint)
            except TrackerError as error:
                await membership.amend(partial(_refuse, proposal.fingerprint, f"node {node}: {error}"))
            else:
                # It is said again, since those that had yet to vote may have left.
                checked = partitions.intersection(loaded() or ())
                await membership.amend(partial(_accept, proposal.fingerprint, node, checked))
        await asyncio.sleep(membership.interval / 2)


def _refuse(fingerprint: str, reason: str, roster: Roster) -> None:
    if roster.proposal and roster.proposal.fingerprint == fingerprint:
        roster.proposal, roster.refusal = None, reason[:2000]


def _accept(fingerprint: str, node: str, partitions: set[int], roster: Roster) -> None:
    if (proposal := roster.proposal) and proposal.fingerprint == fingerprint:
        proposal.accepted = sorted({*proposal.accepted, node})
        proposal.checked = sorted({*proposal.checked, *partitions})
        if roster.nodes.keys() <= set(proposal.accepted) and len(proposal.checked) == roster.count(
            "partition"
        ):
            roster.adopt(fingerprint)
