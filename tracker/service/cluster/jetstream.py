"""What the cluster asks of NATS. Each call is tried until it is answered, and may safely be repeated."""

import asyncio
import logging
import secrets
import ssl
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import Self, TypeVar

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.js import api
from nats.js.errors import APIError

from tracker.errors import TrackerError
from tracker.service.cluster.settings import Cluster
from tracker.service.token_bucket import TokenBucket

log = logging.getLogger(__name__)

PATIENCE = 2.0
RETRY_AFTER = 0.1
REPLICAS = 3
PULLED = 16
"""Messages asked of a consumer at a time."""
DELETED_TOGETHER = 32
_NO_MESSAGE, _NO_STREAM, _WRONG_SEQUENCE, _NOT_CLUSTERED = 10037, 10059, 10071, 10074
_NO_ROOM = (10005, 10023, 10047)
_KEYS = "roster"

Answer = TypeVar("Answer")


class Blob(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Where bytes of any length are in a stream."""

    chunks: tuple[int, ...]
    checksum: int


class JetStream:
    """Connects on entry. A subject here begins with its stream's short name, as in `log.3`."""

    def __init__(self, cluster: Cluster) -> None:
        self._servers, self._name = cluster.servers, cluster.name
        self._client = Client()
        self._api = self._client.jetstream(timeout=PATIENCE)
        self._bucket = f"{cluster.name}-{_KEYS}"
        self._replicas = REPLICAS
        self._ever_connected = False
        self._failures: dict[object, str] = {}
        self._complaints = TokenBucket(per_second=0.1, burst=2)
        self._ids = map(f"{secrets.token_hex(8)}-{{}}".format, count())

    def __str__(self) -> str:
        return f"the cluster {self._name!r} at {self._servers[0]}"

    async def __aenter__(self) -> Self:
        first = self._servers[0]
        await self._client.connect(
            [str(server) for server in self._servers],
            user=first.username,
            password=first.password,
            tls=first.tls,
            name=self._name,
            error_cb=self._on_error,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.2,  # type: ignore[arg-type]
            ping_interval=2,
            max_outstanding_pings=3,
        )
        self._ever_connected = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        with suppress(TimeoutError, NatsError, OSError):
            async with asyncio.timeout(PATIENCE):
                await self._client.close()

    @property
    def problem(self) -> str | None:
        if not self._client.is_connected:
            return "not connected to NATS"
        return next(iter(self._failures.values()), None)

    @property
    def chunk_bytes(self) -> int:
        """Leaves room for headers, and for the base64 in which a stored message is read."""
        return min(2**19, self._client.max_payload // 2)

    def report_durability(self) -> None:
        """Only the system account and the monitoring port show `sync_interval`, so the version must do."""
        version = self._client.connected_server_version
        if (version.major, version.minor) < (2, 10):
            log.warning(
                "NATS %d.%d acknowledges what is not yet on its disk, so a power cut can lose messages "
                "and state; use 2.11 or later, with `sync_interval: always`",
                version.major,
                version.minor,
            )
        else:
            log.info("to survive a power cut NATS needs `sync_interval: always`, which a node cannot see")

    async def open_keys(self) -> None:
        """Makes the key-value store, if it is not there."""
        while not await self._state(_KEYS):
            config = api.KeyValueConfig(self._bucket, history=1, replicas=self._replicas)
            await self._create(partial(self._api.create_key_value, config))

    async def open_stream(self, stream: str, max_age: float = 0, max_bytes: int = -1) -> None:
        """Makes a stream, or sets its limits. Past those, its oldest messages go."""
        config = api.StreamConfig(
            self._stream(stream), subjects=[f"{self._name}.{stream}.*"], max_age=max_age, max_bytes=max_bytes
        )
        while not (found := await self._state(stream)):
            await self._create(partial(self._api.add_stream, config.evolve(num_replicas=self._replicas)))
        if (round(found.config.max_age or 0), found.config.max_bytes) != (round(max_age), max_bytes):
            changed = found.config.evolve(max_age=max_age, max_bytes=max_bytes)
            await self._insist(lambda: self._api.update_stream(changed))

    async def size(self, stream: str) -> int:
        found = await self._state(stream)
        return found.state.bytes if found else 0

    async def append(self, subject: str, data: bytes) -> int:
        """Returns the message's place in its stream, once most replicas have it."""
        headers = {"Nats-Msg-Id": next(self._ids)}
        stored = await self._insist(partial(self._api.publish, self._full(subject), data, headers=headers))
        return stored.seq

    async def trim(self, subject: str, before: int, known: Sequence[int] = ()) -> None:
        """Deletes a subject's messages before a place, and the `known` ones, which are quicker to find.

        An old server that restarts repeats the purge of one subject on the whole stream (nats-server #4196),
        so there each message is deleted by itself.
        """
        stream, version = self._stream(subject), self._client.connected_server_version
        if (version.major, version.minor) >= (2, 10):
            if before > 1:  # To the server, 0 and 1 mean everything.
                await self._insist(lambda: self._api.purge_stream(stream, before, self._full(subject)))
            known = [place for place in known if place >= before]
        else:
            # The oldest go first, since that server loses track of a subject whose newest message is deleted.
            await self._sweep(subject, min([before, *known]))
            known = sorted(known)
        for start in range(0, len(known), DELETED_TOGETHER):
            await asyncio.gather(
                *(self._delete(stream, it) for it in known[start : start + DELETED_TOGETHER])
            )

    async def put_blob(self, subject: str, data: bytes) -> Blob:
        size = self.chunk_bytes
        chunks = [await self.append(subject, data[at : at + size]) for at in range(0, len(data), size)]
        return Blob(tuple(chunks), zlib.crc32(data))

    async def get_blob(self, stream: str, blob: Blob) -> bytes | None:
        """None if it has expired, or is damaged."""
        data = b"".join([await self._get_chunk(stream, place) for place in blob.chunks])
        return data if data and zlib.crc32(data) == blob.checksum else None

    async def get(self, key: str) -> tuple[bytes | None, int]:
        """A key's value and revision, from the store's leader. One that was never set has revision 0."""
        ask = partial(self._api.get_msg, self._stream(_KEYS), subject=f"$KV.{self._bucket}.{key}")
        try:
            found = await self._insist(ask, _NO_MESSAGE)
        except APIError:
            return None, 0
        return found.data, found.seq or 0

    async def put(self, key: str, value: bytes) -> None:
        await self._insist(lambda: self._api.publish(f"$KV.{self._bucket}.{key}", value))

    async def swap(self, key: str, value: bytes, revision: int) -> int | None:
        """Compare-and-swap. Returns the new revision, or None if another value has followed `revision`.

        Servers before 2.9.21 compare ahead of replication, so two writers can both pass (nats-server #4320).
        Message ids are checked after it, so rivals share one, and the second counts as a duplicate.
        """
        headers = {"Nats-Expected-Last-Subject-Sequence": str(revision), "Nats-Msg-Id": f"{key}@{revision}"}
        write = partial(self._api.publish, f"$KV.{self._bucket}.{key}", value, headers=headers)
        while True:
            with suppress(APIError):
                if not (stored := await self._insist(write, _WRONG_SEQUENCE)).duplicate:
                    return stored.seq
            # What came first may be an attempt of our own, whose answer was lost.
            present, latest = await self.get(key)
            if latest > revision:
                return latest if present == value else None
            await asyncio.sleep(RETRY_AFTER)

    async def follow(self, subject: str, after: int) -> AsyncGenerator[tuple[int, bytes, int], None]:
        """Each later message in order: its place, its data, and how many come behind it.

        The position is the caller's to keep, so a consumer that falters is just replaced.
        """
        while True:
            replies: asyncio.Queue[Msg] = asyncio.Queue()
            inbox = self._client.new_inbox()
            consumer = await self._insist(partial(self._add_consumer, subject, after + 1))
            subscription = await self._client.subscribe(inbox, cb=replies.put)
            pull = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream(subject)}.{consumer}"
            request = msgspec.json.encode({"batch": PULLED, "expires": 10**9})
            asked = delivered = 0
            try:
                while True:
                    if not asked:
                        await self._insist(partial(self._client.publish, pull, request, inbox))
                        asked = PULLED
                    try:
                        async with asyncio.timeout(1 + PATIENCE):
                            reply = await replies.get()
                    except TimeoutError:
                        break
                    if not reply.data and (reply.headers or {}).get("Status") == "408":
                        asked = 0
                        continue
                    asked, delivered = asked - 1, delivered + 1
                    if not reply.data or reply.metadata.sequence.consumer != delivered:
                        break
                    if (place := reply.metadata.sequence.stream) > after:
                        after = place
                        yield place, reply.data, reply.metadata.num_pending
            finally:
                with suppress(NatsError):
                    await subscription.unsubscribe()
            await asyncio.sleep(RETRY_AFTER)

    async def tell(self, subject: str, data: bytes) -> None:
        """To whoever listens now. It is not stored, and may be lost."""
        with suppress(NatsError):
            await self._client.publish(self._full(subject), data)
        _honour_cancellation()

    @asynccontextmanager
    async def listening(self, subject: str, on_data: Callable[[bytes], None]) -> AsyncIterator[None]:
        """Hears what `tell` says, for the length of a block."""

        async def receive(message: Msg) -> None:
            on_data(message.data)

        subscription = await self._insist(partial(self._client.subscribe, self._full(subject), cb=receive))
        try:
            yield
        finally:
            with suppress(NatsError):
                await subscription.unsubscribe()

    def _full(self, subject: str) -> str:
        return f"{self._name}.{subject}"

    def _stream(self, subject: str) -> str:
        return f"KV_{self._bucket}" if subject == _KEYS else f"{self._name}-{subject.partition('.')[0]}"

    async def _state(self, stream: str) -> api.StreamInfo | None:
        try:
            return await self._insist(lambda: self._api.stream_info(self._stream(stream)), _NO_STREAM)
        except APIError:
            return None

    async def _create(self, create: Callable[[], Awaitable[object]]) -> None:
        try:
            await self._insist(create, _NOT_CLUSTERED)
        except APIError:
            log.warning("NATS runs on one server, so the state has no second copy")
            self._replicas = 1

    async def _sweep(self, subject: str, before: int) -> None:
        stream, place = self._stream(subject), 0
        with suppress(APIError):
            while place < before:
                ask = partial(self._api.get_msg, stream, place + 1, self._full(subject), next=True)
                if (place := (await self._insist(ask, _NO_MESSAGE)).seq or before) < before:
                    await self._delete(stream, place)

    async def _delete(self, stream: str, place: int) -> None:
        """A failure leaves it to the next trim. nats-py's own call would also overwrite it on the disk."""
        request = msgspec.json.encode({"seq": place, "no_erase": True})
        await self._insist(
            lambda: self._client.request(f"$JS.API.STREAM.MSG.DELETE.{stream}", request, PATIENCE)
        )

    async def _add_consumer(self, subject: str, start: int) -> str:
        config = api.ConsumerConfig(
            name=next(self._ids),
            filter_subject=self._full(subject),
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=30,
            num_replicas=1,
            mem_storage=True,
        )
        return (await self._api.add_consumer(self._stream(subject), config, timeout=1)).name

    async def _get_chunk(self, stream: str, place: int) -> bytes:
        # A leader that has just been elected may not yet have applied all that was acknowledged.
        for _ in range(50):
            with suppress(APIError):
                found = await self._insist(
                    lambda: self._api.get_msg(self._stream(stream), place), _NO_MESSAGE
                )
                return found.data or b""
            if (info := await self._state(stream)) and place < info.state.first_seq:
                break
            await asyncio.sleep(RETRY_AFTER)
        return b""

    async def _insist(self, call: Callable[[], Awaitable[Answer]], *answers: int) -> Answer:
        """Errors with the codes in `answers` are raised. Others fail readiness until the call succeeds."""
        began = time.monotonic()
        try:
            while True:
                try:
                    return await call()
                except APIError as error:
                    if error.err_code in answers:
                        raise
                    cause = error.description or "JetStream has no leader, or is not enabled"
                    if error.err_code in _NO_ROOM:
                        cause += "; every server must be up, with room for limits.state_bytes"
                except (NatsError, OSError) as error:
                    cause = _describe(error)
                finally:
                    _honour_cancellation()
                if self._client.is_closed:
                    raise TrackerError(f"NATS closed the connection: {self._client.last_error or cause}")
                if time.monotonic() - began > PATIENCE:
                    self._failures[call] = f"NATS does not serve the cluster: {cause}"
                    self._complain(self._failures[call])
                await asyncio.sleep(RETRY_AFTER)
        finally:
            self._failures.pop(call, None)

    async def _on_error(self, error: Exception) -> None:
        if not self._ever_connected:
            if "authorization" in str(error).lower():
                raise TrackerError(
                    f"NATS at {self._servers[0]} refused the login; "
                    "check TRACKER_CLUSTER_USERNAME and TRACKER_CLUSTER_PASSWORD"
                )
            if isinstance(error, ssl.SSLError) or "secure connection" in str(error):
                raise TrackerError(
                    f"TLS with NATS at {self._servers[0]} failed ({_describe(error)}); "
                    "check tls:// and --cluster-ca-file"
                )
        self._complain(f"cannot use NATS at {self._servers[0]}: {_describe(error)}")

    def _complain(self, problem: str) -> None:
        if self._complaints.allows():
            log.warning("%s; retrying", problem)


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError) and not str(error):
        return "it does not answer as NATS does"
    return str(error).removeprefix("nats: ") or type(error).__name__


def _honour_cancellation() -> None:
    """nats-py swallows a cancellation that comes while it flushes, as may Python 3.11's `wait_for`."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
