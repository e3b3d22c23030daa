import os
import subprocess
import sys
import zipfile

from tests.conftest import ROOT
from tests.rig import tracker


def test_the_wheel_carries_its_scenarios(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "site" / "tracker" / "scenarios" / "ward").rename(tmp_path / "site/tracker/scenarios/moved")
    result = tracker("check", "moved", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert result.returncode == 0, result.stderr
