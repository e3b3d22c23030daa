from tests.discovery.trial import START, Trial, message, wave
from tracker.discovery import capture as limits
from tracker.discovery import survey
from tracker.discovery.capture import Capture


def test_a_full_capture_keeps_whole_spans_of_a_few_devices_and_all_of_a_quiet_one():
    capture = Capture(most_bytes=2**20)
    for n in range(1000):
        for device in range(40):
            for field in ("a", "b"):
                capture.add(message(f"busy/d{device}/{field}", f"{n:20}", START + n))
        if n % 100 == 0:
            capture.add(message("quiet/door", "open", START + n))
    assert sum(log.size for log in capture.logs.values()) <= 2**20
    whole = {topic for topic, log in capture.logs.items() if len(log) == 1000}
    assert len(whole) >= 16 and {it[:-1] + "a" for it in whole} | {it[:-1] + "b" for it in whole} == whole
    assert len(capture.logs["quiet/door"]) == 10
    for log in capture.logs.values():
        assert [it.at - START for it in log.messages()] == [
            100 ** (log.topic[0] == "q") * n for n in range(len(log))
        ]
    assert "at most 1 MiB" in "".join(capture.limits())


def test_a_flood_of_topics_leaves_room_for_others():
    capture = Capture()
    for n in range(limits.MOST_ALIKE + 500):
        capture.add(message(f"jobs/{n}/done", "1"))
    capture.add(message("hall/temperature", "20"))
    capture.add(message("camera", b"x" * (limits.LARGEST_PAYLOAD + 1)))
    assert len(capture.logs) == limits.MOST_ALIKE + 1 and "hall/temperature" in capture.logs
    assert [line.split(" messages")[0] for line in capture.limits()] == ["500", "1"]


def test_readings_past_the_budget_are_shared_fairly_and_mentioned(monkeypatch):
    monkeypatch.setattr(survey, "MOST_VALUES", 100)
    sent = [message(f"p/d{k}/temp", wave(n, k), START + n) for n in range(200) for k in range(2)]
    trial = Trial(sent, run=False)
    assert [len(it.times) for it in trial.models["p.temp"].series.values()] == [50, 50]
    assert "past the limit" in trial.left_out


def test_topics_that_were_not_searched_are_still_read(monkeypatch):
    monkeypatch.setattr(survey, "_MOST_SAMPLED", 5)
    sent = [message(f"p/d{k}/temp", wave(k)) for k in range(20)] + [message("q/1/flow", 3)]
    trial = Trial(sent, run=False)
    assert set(trial.models) == {"p.temp", "q.flow"}
    assert "skip" not in trial.models["p.temp"].routes[0]


def test_a_state_too_rare_to_be_sampled_is_known(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_BYTES", 500)
    sent = [message("p/1/mode", ("idle", "run")[n // 5 % 2], START + n) for n in range(100)]
    assert "fault" in Trial([*sent, message("p/1/mode", "Fault", START + 100)]).models["p.mode"].states
