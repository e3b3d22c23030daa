import json
import logging
import os
import sys
from datetime import datetime

import pytest

from tests.rig import TrackerProcess, message, publish, tracker, wait_for
from tracker.cli.logs import JsonLines

URL = "mqtt://user:s3cr3t@localhost"


@pytest.mark.slow
async def test_a_service_logs_one_object_a_line_and_no_secret(mosquitto, coin_config, tmp_path):
    url = f"mqtt://user:s3cr3t@127.0.0.1:{mosquitto.broker.port}"
    with TrackerProcess(coin_config, url, tmp_path, "--log-format", "json") as service:
        await publish(mosquitto.broker, message('sensors/coin/"é', {"toss": "edge\nINFO forged"}))
        wait_for(lambda: "rejected" in service.log.read_text())
        assert service.stop() == 0
    text = service.log.read_text()
    entries = [json.loads(line) for line in text.splitlines()]
    assert all(datetime.fromisoformat(entry["time"]).tzinfo for entry in entries)
    assert ("info", "ready") in [(entry["level"], entry["message"]) for entry in entries]
    (refusal,) = [entry for entry in entries if entry["template"].startswith("rejected")]
    assert refusal["level"] == "warning"
    assert 'sensors/coin/"é' in refusal["message"]
    assert "s3cr3t" not in text


@pytest.mark.slow
def test_the_variable_chooses_json_even_for_a_fatal_error_and_the_option_overrides_it():
    env = os.environ | {"TRACKER_LOG_FORMAT": "JSON"}
    result = tracker("run", "absent.yaml", env=env)
    entry = json.loads(result.stderr)
    assert (result.returncode, entry["level"]) == (1, "critical")
    assert entry["message"] == "absent.yaml: there is no such file"
    assert tracker("run", "absent.yaml", "--log-format", "text", env=env).stderr.startswith("error: ")


def test_a_traceback_stays_on_its_line():
    try:
        raise ValueError("two\nlines")
    except ValueError:
        record = logging.LogRecord("tracker", logging.ERROR, "", 0, "%s failed", ("it",), sys.exc_info())
    (line,) = JsonLines().format(record).splitlines()
    assert json.loads(line)["exception"].endswith("ValueError: two\nlines")


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "cfg", URL],
        ["run", "cfg", "user:s3cr3t@localhost"],
        ["run", "cfg", "mqtt://user:a @b//'\"s3cr3t@localhost"],
        ["run", "cfg", "wss://localhost/mqtt?token=s3cr3t"],
        ["run", "cfg", "--state", "--broker", URL],
        ["run", "cfg", f"--brokr={URL}"],
        ["run", "cfg", "--password=s3cr3t"],
        ["run", "cfg", "--log-format", URL],
        ["run", "mqtt://user:é\\s3cr3t@localhost", "--log-format", "json"],
        ["replay", "room", "mqtt://user:a//s3cr3t@localhost"],
        ["watch", "--duration", f"mqtt://user:{'s3cr3t' * 20}@localhost"],
        ["watch", f"--duration={URL}"],
        [URL],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_a_misplaced_password_is_never_repeated(arguments, tmp_path):
    result = tracker(*arguments, cwd=tmp_path)
    assert result.returncode in (1, 2)
    assert "Traceback" not in result.stderr
    assert "s3c" not in result.stdout + result.stderr


def test_the_rest_of_a_stray_argument_is_still_shown():
    shown = tracker("run", "cfg", URL, "mqtt://ann@localhost:1884").stderr
    assert "mqtt://user:***@localhost mqtt://ann@localhost:1884" in shown
