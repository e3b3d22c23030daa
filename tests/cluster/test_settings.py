import os
import shutil
import subprocess
import sys

import pytest

from tracker.cli.cluster import find_servers
from tracker.errors import TrackerError
from tracker.service.cluster import settings
from tracker.service.cluster.settings import Cluster


@pytest.mark.parametrize(
    "urls", ["", "http://host", "nats://u:se/cret@host", "nats://a,", "nats://host:99999"]
)
def test_a_bad_address_is_refused_without_being_repeated(urls):
    with pytest.raises(TrackerError, match="must look like nats://") as refusal:
        find_servers(urls)
    assert "cret" not in str(refusal.value)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(settings, "find_spec", lambda name: None)
    with pytest.raises(TrackerError, match="pip install nats-py"):
        Cluster(find_servers("localhost"))


@pytest.mark.slow
def test_each_scenario_has_one_fingerprint_in_any_process_and_folder(scenarios, tmp_path):
    script = """
import pathlib, sys
from tracker.engine import load_config
print(*(load_config(path).fingerprint for path in sorted(pathlib.Path(sys.argv[1]).glob("*/tracker.yaml"))))
"""
    shutil.copytree(scenarios, tmp_path / "copy")
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", script, folder],
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed, folder in (("1", scenarios), ("2", tmp_path / "copy"))
    ]
    first, second = (run.communicate()[0].split() for run in runs)
    assert first == second and len(set(first)) == len(first) > 1
