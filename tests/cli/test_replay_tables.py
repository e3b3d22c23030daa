"""`tracker replay --out`. What the rows hold is tested with the engine."""

import os
import signal
import subprocess

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.rig import TRACKER
from tracker.cli import app


def replay(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)])


@pytest.fixture
def tosses(tmp_path):
    (tmp_path / "tosses.csv").write_text("ts,toss\n1,heads\n2,edge\n3,heads\n")
    return tmp_path / "tosses.csv"


def test_a_table_takes_the_place_of_events_and_replaces_another_only_by_force(coin_config, tosses, tmp_path):
    out = tmp_path / "beliefs.CSV"
    result = replay(coin_config, tosses, "--out", out)
    assert result.stdout == f"Wrote 3 rows to {out}\n" and "bad_value, such as: toss: " in result.stderr
    filtered = pl.read_csv(out)[:, -1].to_list()
    assert "--force" in str(replay(coin_config, tosses, "--out", out, "--smooth").exception)
    assert replay(coin_config, tosses, "--out", out, "--smooth", "--force").exit_code == 0
    assert pl.read_csv(out)[:, -1].to_list() == pytest.approx([filtered[-1]] * 3)
    assert filtered[0] != pytest.approx(filtered[-1])


def test_the_input_is_never_replaced_under_any_name(coin_config, tosses, tmp_path):
    before, link = tosses.read_bytes(), tmp_path / "link.csv"
    link.symlink_to(tosses)
    for out in (tosses, link):
        assert "is the input" in str(replay(coin_config, tosses, "--out", out, "--force").exception)
    assert tosses.read_bytes() == before


def test_smoothing_needs_a_table(coin_config, tosses):
    assert "--smooth needs --out" in str(replay(coin_config, tosses, "--smooth").exception)


@pytest.mark.slow
def test_a_stop_leaves_no_file(coin_config, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    before = set(tmp_path.iterdir())
    command = [*TRACKER, "replay", coin_config, pipe, "--out", tmp_path / "out.csv"]
    with subprocess.Popen(command) as process, pipe.open("w"):
        assert set(tmp_path.iterdir()) != before
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert set(tmp_path.iterdir()) == before
