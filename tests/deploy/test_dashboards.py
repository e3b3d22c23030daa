"""Prometheus, with the shipped config, scrapes the demo."""

import re
import shutil
import subprocess

import pytest

from tests.conftest import ROOT
from tests.deploy.dashboards import (
    DASHBOARDS,
    check_exposition,
    check_panel,
    check_rules,
    check_variables,
    panels,
)
from tests.deploy.stack import Stack, fetch
from tests.docs.pages import shown
from tests.rig import TRACKER

NAMES = sorted(DASHBOARDS.keys() - {"cluster"})
PANELS = panels(*NAMES)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    ward = shutil.copytree(ROOT / "scenarios" / "ward", folder / "ward")
    # A shorter forecast is scored sooner.
    config = (ward / "tracker.yaml").read_text().replace("forecast: [10s]", "forecast: [2s]")
    (ward / "tracker.yaml").write_text(config + "metrics: {entities: [ward, vitals]}\n")
    with Stack(folder) as stack, (folder / "demo.log").open("w") as log:
        command = [*TRACKER, "demo", ward, "robots", "--http", f"127.0.0.1:{stack.ports['tracker']}"]
        stack.processes["demo"] = subprocess.Popen(command, stdout=log, stderr=log)
        stack.up("prometheus")
        for scored in (
            'calibration_labels{model="ward"}',
            'calibration_labels{model="vitals"}',
            "forecast_labels",
        ):
            # A rate needs more than one sample.
            stack.wait(stack.query, f"count_over_time(tracker_{scored}[1m]) > 3 and tracker_{scored} > 0")
        yield stack


@pytest.fixture(scope="module")
def exposition(demo):
    return fetch(f"http://127.0.0.1:{demo.ports['tracker']}/metrics").decode()


@pytest.mark.slow
def test_promtool_finds_no_fault_in_the_metrics(exposition):
    check_exposition(exposition)


@pytest.mark.slow
def test_every_metric_is_in_the_manual(exposition):
    manual = shown(ROOT / "docs/reference/metrics.md")
    names = re.findall(r"^# TYPE (tracker_\w+)", exposition, re.MULTILINE)
    assert len(names) > 50
    assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("title", PANELS)
def test_a_panel_has_data_and_the_labels_of_its_legend(demo, title):
    check_panel(demo, PANELS[title])


@pytest.mark.parametrize("name", NAMES)
def test_a_dashboards_variables_have_choices(demo, name):
    check_variables(demo, name)


def test_the_alert_rules_read_real_metrics_and_are_quiet(demo):
    check_rules(demo, absent="tracker_cluster_")
