"""Holds back a cluster that has stood still, since its streams may be from a backup.

1. A node that takes the intake, and has seen no living node hold it, lists every partition in the roster.
2. Each holder compares its partitions with what the broker retains, and strikes them off once the surveys
   are in their logs. They publish nothing until then.
3. The intake connects when the list is empty. So no reading gets a `seq` that subscribers have had.

A takeover in a running cluster waits for none of this.
"""

from collections.abc import Callable

from tracker.service.cluster.roster import Membership, Roster
from tracker.service.cluster.worker import Worker
from tracker.service.retained import Reconciler
from tracker.service.tasks import wait_until


def hold_if_cold(membership: Membership, roster: Roster) -> None:
    """Belongs in the same amendment as the node's claims."""
    if not membership.has_seen_intake and roster.held(membership.node, "intake"):
        roster.uncompared = list(range(roster.count("partition")))


async def compare_when_held(
    membership: Membership, reconciler: Reconciler, workers: Callable[[], list[Worker]]
) -> None:
    """Does this node's part until cancelled."""

    def is_due() -> bool:
        listed = membership.roster.uncompared
        return bool(listed and _numbers(workers()) & set(listed)) and all(
            each.runner.recovered for each in workers()
        )

    async def compare(held: list[Worker]) -> None:
        def strike_off(roster: Roster) -> None:
            roster.uncompared = sorted(set(roster.uncompared) - _numbers(held))

        await reconciler.hold()
        await wait_until(lambda: workers() != held or all(each.log.forwarded for each in held))
        # A partition that was handed over meanwhile has cut the comparison short.
        if workers() == held:
            await membership.amend(strike_off)

    while await wait_until(is_due):
        await compare(workers())


def _numbers(workers: list[Worker]) -> set[int]:
    return {partition.index for each in workers if (partition := each.runner.engine.partition)}
