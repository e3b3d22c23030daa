import os
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.conftest import ROOT
from tests.rig import tracker


@pytest.mark.slow
def test_the_wheel_carries_its_scenarios(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "site" / "tracker" / "scenarios" / "ward").rename(tmp_path / "site/tracker/scenarios/moved")
    result = tracker("check", "moved", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert result.returncode == 0, result.stderr


def test_the_lowest_constraints_are_the_declared_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints-lowest.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for text in project["dependencies"] + project["optional-dependencies"]["cluster"]:
        requirement = Requirement(text)
        (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
        assert Version(pins[canonicalize_name(requirement.name)]) == Version(bound), text
