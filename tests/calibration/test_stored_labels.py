from pytest import approx

from tests.calibration.test_label_joins import scores
from tests.engine.rig import T, make, send
from tests.service.rig import stored


def test_an_interval_over_a_burst_is_scored_and_corrected_across_restarts(tmp_path):
    def run(kind, *payloads):
        with stored(make().config, tmp_path) as kept:
            for payload in payloads:
                send(kept.engine, payload, kind=kind)
            kept.save()
        return scores(kept.engine)

    burst = [{"ts": T + 100 + i / 10, "x": 0.5} for i in range(100)]
    assert run("sensors", {"ts": T, "s": "hi"}, *burst) == (0, 0, None)
    run("sensors", {"ts": T + 4 * 86_400, "s": "hi"})
    label = {"ts": T, "until": T + 600, "ill": "yes"}
    assert run("labels", label) == run("labels", label) == (10, 0, approx(0.04))
    assert run("labels", {**label, "ill": "no"}) == (10, 0, approx(0.64))
