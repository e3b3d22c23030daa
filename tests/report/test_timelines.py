import json

from tests.calibration.test_idle_entities import GETS_IN, mat, reading
from tests.engine.rig import T
from tracker.report.run import ReplayResult


def test_a_late_reading_in_silence_is_not_drawn_at_the_time_of_the_prediction(tmp_path):
    lines = [
        json.dumps({"topic": each.topic, "payload": json.loads(each.payload), "at": each.at})
        for each in (*GETS_IN, reading(1100, "off", at=2410))
    ]
    (path := tmp_path / "night.jsonl").write_text("\n".join(lines))
    points = ReplayResult("mat", mat(), path).timelines["m"]["a"].points
    late = [beliefs["occupied"]["probs"]["yes"] for ts, beliefs in points if ts >= T + 2400]
    assert late and min(late) > 0.99
