"""A cluster's `BundleStore`, through which a config reaches the nodes that do not have its files."""

from tracker.base.packing import pack, unpacker
from tracker.service.cluster.jetstream import Blob, JetStream
from tracker.service.configs import KEPT

_KEY, _SUBJECT = "bundles", "state.bundles"
_unpack_index = unpacker(dict[str, Blob]).decode


class JetStreamBundles:
    """They are in the state stream, and one key lists them, the latest last."""

    def __init__(self, nats: JetStream) -> None:
        self._nats = nats

    async def get(self, fingerprint: str) -> bytes | None:
        blob = (await self._index())[0].get(fingerprint)
        return await self._nats.get_blob("state", blob) if blob else None

    async def put(self, fingerprint: str, bundle: bytes) -> None:
        blob = None
        while [*(found := await self._index())[0]][-1:] != [fingerprint]:
            (index, revision), blob = found, blob or await self._nats.put_blob(_SUBJECT, bundle)
            index.pop(fingerprint, None)
            index = dict([*index.items(), (fingerprint, blob)][-KEPT:])
            if await self._nats.swap(_KEY, pack(index), revision):
                await self._nats.trim(_SUBJECT, min(each.chunks[0] for each in index.values()))
                return

    async def _index(self) -> tuple[dict[str, Blob], int]:
        packed, revision = await self._nats.get(_KEY)
        return _unpack_index(packed) if packed else {}, revision
