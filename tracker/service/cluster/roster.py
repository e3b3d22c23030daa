"""Which nodes are alive, and which partitions each holds, and which holds the intake.

The roster is one value in the key-value store, changed by compare-and-swap. A node keeps its leases by
writing a heartbeat, and whoever sees that stand still for a lease's length evicts the node. No clocks
are compared. A lease only says who should work. Its epoch is what stops a replaced node from doing harm.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Literal, NamedTuple

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.errors import TrackerError
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.settings import LEASE, PARTITIONS, Cluster
from tracker.service.configs import NO_RECORD, ConfigRecord

log = logging.getLogger(__name__)

FORMAT = 2
"""Of all that a cluster stores."""
BEATS = 8
"""In a lease's length."""

Kind = Literal["intake", "partition", "slot"]
"""Only format 1 has slots."""
_UNHELD = "no node reads from the broker yet"


class Replaced(Exception):
    """Another node has what this one held."""


class Lease(NamedTuple):
    """One node's hold on a partition or the intake."""

    kind: Kind
    number: int
    epoch: int
    """Greater than that of every earlier holder."""


class ProposedConfig(msgspec.Struct):
    """A config that waits for every node to accept it."""

    fingerprint: str
    author: str
    accepted: list[str] = []
    checked: list[int] = []
    """The partitions whose stored state is known to fit it."""


class Roster(msgspec.Struct):
    """The one record of the cluster that all nodes change, by compare-and-swap."""

    format: int
    token: str
    """Sets this cluster's MQTT client ids apart."""
    holders: dict[Kind, list[tuple[str, int] | None]]
    """The node and epoch of each lease."""
    config_record: ConfigRecord = NO_RECORD
    proposal: ProposedConfig | None = None
    refusal: str = ""
    """Why the last proposal was refused."""
    lease: float = LEASE
    """Seconds. Like the config, it is set by a node that starts alone."""
    nodes: dict[str, int] = {}
    """In order of joining, each with the number of its heartbeat's key."""
    epoch: int = 0
    author: str = ""
    """The node that wrote it, since two that swap in equal values would both seem to have won."""
    moving: str = ""
    """Names the state folder that is being moved in, until that is done."""
    session: str = ""
    """The intake's client id, where it came from a state folder or an upgrade."""
    deaf: str | None = _UNHELD
    """Why the intake takes no messages, as its holder last said."""
    slots: int = 0
    """The sessions of format 1, until they are drained and ended."""
    divided: int = 0
    """Once `session` has exactly the messages that follow the slots' last: an epoch after all the slots'."""
    uncompared: list[int] = []
    """The partitions for which the intake waits at a cold start."""

    @classmethod
    def begin(cls, cluster: Cluster) -> "Roster":
        partitions = cluster.partitions or PARTITIONS
        return cls(FORMAT, secrets.token_hex(6), {"intake": [None], "partition": [None] * partitions})

    def upgrade(self) -> None:
        """Takes a roster with no nodes to this format, which shuts out those of an earlier release."""
        if self.format < FORMAT:
            self.format, self.slots = FORMAT, self.count("slot")
            self.holders = {"intake": [None], "partition": self.holders["partition"]}

    def adopt(self, fingerprint: str, *, discard: bool = False) -> None:
        """Makes a config the cluster's."""
        self.epoch += 1
        self.config_record, self.proposal = ConfigRecord(self.epoch, fingerprint, None, discard), None

    @property
    def intake_id(self) -> str:
        return self.session or self.client_id("i")

    def count(self, kind: Kind) -> int:
        return len(self.holders[kind])

    def client_id(self, role: str, number: int = 0) -> str:
        return f"tracker{self.token}{role}{number}"

    def held(self, node: str, kind: Kind) -> list[Lease]:
        holders = enumerate(self.holders[kind])
        return [Lease(kind, number, holder[1]) for number, holder in holders if holder and holder[0] == node]

    def quota(self, node: str, kind: Kind) -> int:
        """The intake goes to the first node that finds it free, and stays there."""
        if kind == "intake":
            return int((holder := self.holders[kind][0]) is None or holder[0] == node)
        each, rest = divmod(self.count(kind), len(self.nodes))
        return each + (list(self.nodes).index(node) < rest)

    def claim(self, node: str) -> None:
        """Gives a node free leases, up to its quota."""
        for kind, holders in self.holders.items() if node in self.nodes else ():
            free = [number for number, holder in enumerate(holders) if holder is None]
            for number in free[: max(0, self.quota(node, kind) - len(self.held(node, kind)))]:
                self.epoch += 1
                holders[number] = node, self.epoch

    def release(self, node: str, lease: Lease) -> None:
        if self.holders[lease.kind][lease.number] == (node, lease.epoch):
            self.holders[lease.kind][lease.number] = None
            if lease.kind == "intake":
                self.deaf = _UNHELD

    def evict(self, node: str) -> None:
        self.nodes.pop(node, None)
        for kind in self.holders:
            for lease in self.held(node, kind):
                self.release(node, lease)

    def require_layout(self, cluster: Cluster) -> None:
        if cluster.partitions not in (None, fixed := self.count("partition")):
            raise TrackerError(
                f"the cluster has {fixed} partitions, not {cluster.partitions}, and that cannot be changed; "
                "leave out --partitions, or start a new cluster with another --cluster-name"
            )


class _Versioned(msgspec.Struct):
    format: int


_unpack_roster, _unpack_version = unpacker(Roster).decode, unpacker(_Versioned).decode


async def read_roster(nats: JetStream) -> tuple[Roster | None, int]:
    """The roster, or None in a new cluster, and its revision."""
    packed, revision = await nats.get("roster")
    if packed is None:
        return None, revision
    try:
        if (version := _unpack_version(packed).format) > FORMAT:
            raise TrackerError(f"{nats} has format {version}, which needs a newer release of the tracker")
        return _unpack_roster(packed), revision
    except msgspec.DecodeError as error:
        raise TrackerError(f"the roster of {nats} is damaged ({error})") from None


class Membership:
    """One node's place in the roster. `config` is the fingerprint of the one that it has."""

    def __init__(self, nats: JetStream, cluster: Cluster, config: str, *, discard: bool = False) -> None:
        self._nats, self._cluster, self.config, self._discard = nats, cluster, config, discard
        self.node = ""
        self.roster = Roster.begin(cluster)
        self.takeovers = 0
        """The nodes that this one has evicted."""
        self.has_seen_intake = False
        """Whether it has seen the intake held by a living node, itself included."""
        self._revision = 0
        self._beat_at = self._listed_at = -math.inf
        self._surveyed_at = time.monotonic()
        self._silences: dict[str, tuple[int, float]] = {}
        """Each other node's last heartbeat, and for how long it has been seen to stand still."""

    @property
    def interval(self) -> float:
        return self.roster.lease / BEATS

    @property
    def in_force(self) -> bool:
        """Whether the leases still hold, by this node's own clock."""
        return time.monotonic() < min(self._beat_at, self._listed_at) + self.roster.lease

    async def join(self) -> None:
        """Under a new name, and without whatever the last one held.

        A node that joins again takes the cluster's config, which may have been reloaded in its absence.
        """
        former, self.node = self.node, secrets.token_hex(4)

        def enter(roster: Roster) -> None:
            roster.require_layout(self._cluster)
            if roster.moving:
                raise TrackerError(
                    "a state folder is being moved in; let `tracker move` finish, or repeat it"
                )
            roster.evict(former)
            if not roster.nodes:
                roster.upgrade()
                roster.lease = self._cluster.lease
            running = roster.config_record.fingerprint
            welcome = running == self.config or former or not roster.nodes
            if self.node not in roster.nodes and roster.format == FORMAT and welcome:
                if not running or (not former and (self._discard or not roster.nodes)):
                    roster.adopt(self.config, discard=self._discard and not former)
                roster.nodes[self.node] = next(seat for seat in count() if seat not in roster.nodes.values())

        first_seen: dict[str, int] = {}
        await self.amend(enter)
        while self.node not in self.roster.nodes:
            # Those with the other config may be dead.
            await self.survey()
            if any(first_seen.setdefault(node, beat) != beat for node, (beat, _) in self._silences.items()):
                if self.roster.format < FORMAT:
                    raise TrackerError(f"nodes of an earlier release run {self._nats}; stop them all first")
                raise TrackerError(
                    f"the running nodes of {self._nats} have another config "
                    f"({self.roster.config_record.fingerprint}, and this one is {self.config}); "
                    "give all the same files and release, or send SIGHUP to a node that has the new files"
                )
            await asyncio.sleep(self.interval)
            await self.amend(enter)
        if self.roster.lease != self._cluster.lease:
            log.warning("the running nodes have a lease of %g s, so this one takes that", self.roster.lease)

    async def beat(self) -> None:
        """Runs until cancelled."""
        while (seat := self.roster.nodes.get(self.node)) is not None:
            began = time.monotonic()
            await self._nats.put(f"heartbeat.{seat}", self.node.encode())
            self._beat_at = began
            await asyncio.sleep(self.interval)
        raise Replaced

    async def survey(self) -> None:
        """Strikes off the nodes that have fallen silent."""
        others = {node: seat for node, seat in self.roster.nodes.items() if node != self.node}
        beats = await asyncio.gather(*(self._nats.get(f"heartbeat.{seat}") for seat in others.values()))
        # Time in which this node could not look, or NATS could not be written to, counts against nobody.
        elapsed = min((now := time.monotonic()) - self._surveyed_at, 2 * self.interval)
        before, self._silences, self._surveyed_at = self._silences, {}, now
        living = [self.node]
        for node, (_, beat) in zip(others, beats, strict=True):
            last, silence = before.get(node, (-1, 0.0))
            self._silences[node] = beat, silence + elapsed if beat == last else 0.0
            living += [node] * (last not in (-1, beat))
        for holder in filter(None, self.roster.holders.get("intake", ())):
            self.has_seen_intake |= holder[0] in living
        for node, (_, silence) in self._silences.items():
            if silence >= self.roster.lease and await self.amend(partial(Roster.evict, node=node)):
                log.warning("node %s has fallen silent, so the others take over from it", node)
                self.takeovers += 1

    async def amend(self, change: Callable[[Roster], None]) -> bool:
        """Reads the roster, and writes what `change` makes of it. False if that is the same."""
        while True:
            began = time.monotonic()
            stored, revision = await read_roster(self._nats)
            if revision < self._revision:
                await asyncio.sleep(self.interval)
                continue
            roster, before = stored or Roster.begin(self._cluster), pack(stored)
            change(roster)
            if changed := pack(roster) != before:
                roster.author = self.node
            if latest := await self._nats.swap("roster", pack(roster), revision) if changed else revision:
                if latest >= self._revision:
                    self.roster, self._revision = roster, latest
                    if self.node in roster.nodes:
                        self._listed_at = began
                return changed

    async def confirm(self, lease: Lease) -> None:
        """Returns if the roster, read now, shows the lease as this node's."""
        await self.amend(lambda roster: None)
        if lease not in self.roster.held(self.node, lease.kind):
            raise Replaced
