import random
import zlib
from contextlib import closing

from tracker.calibration.history import Issued, pack_issued
from tracker.service.storage import history as module
from tracker.service.storage.history import StoredHistory
from tracker.service.storage.sqlite import Database


def test_looking_back_in_any_order_unpacks_each_run_once_while_they_fit(tmp_path, monkeypatch):
    def entry(ts):
        return pack_issued(ts, Issued({}, str(ts), ts, None), None)

    times, unpacked, decompress = [float(ts) for ts in range(50)], [], zlib.decompress
    with closing(Database(tmp_path)) as database:
        history = StoredHistory(database.db, "m")
        for ts in times:
            history.record("a", ts, entry(ts), 1000)
            if ts % 10 == 9:
                history.write(1000)
                history.written()
        monkeypatch.setattr(zlib, "decompress", lambda data: unpacked.append(data) or decompress(data))
        random.Random(0).shuffle(times)
        assert [history.latest("a", ts) for ts in times] == [(ts, entry(ts)) for ts in times]
        assert len(unpacked) == 5
        history.written()
        monkeypatch.setattr(module, "CACHED_BYTES", 1)
        assert [history.latest("a", ts) for ts in times] == [(ts, entry(ts)) for ts in times]
        assert len(unpacked) > 30
