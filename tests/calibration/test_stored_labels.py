from pytest import approx

from tests.calibration.test_label_joins import scores
from tests.engine.rig import T, make, send
from tracker.service.storage.snapshots import Snapshots
from tracker.service.storage.sqlite import Store


def test_an_interval_over_a_burst_is_scored_and_corrected_across_restarts(tmp_path):
    def run(kind, *payloads):
        store = Store(tmp_path)
        snapshots = Snapshots(make().config, store)
        snapshots.load(discard_misfits=False)
        for payload in payloads:
            send(snapshots.engine, payload, kind=kind)
        snapshots.save(0, {})
        store.close()
        return scores(snapshots.engine)

    burst = [{"ts": T + 100 + i / 10, "x": 0.5} for i in range(100)]
    assert run("sensors", {"ts": T, "s": "hi"}, *burst) == (0, 0, None)
    run("sensors", {"ts": T + 4 * 86_400, "s": "hi"})
    label = {"ts": T, "until": T + 600, "ill": "yes"}
    assert run("labels", label) == run("labels", label) == (10, 0, approx(0.04))
    assert run("labels", {**label, "ill": "no"}) == (10, 0, approx(0.64))
