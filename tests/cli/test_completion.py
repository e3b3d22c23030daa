"""Presses Tab in a real, interactive bash."""

import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def bash(tmp_path_factory):
    """Types keys, and returns the command line that they make."""
    home = tmp_path_factory.mktemp("home")
    (home / "plant.yaml").touch()
    (home / "wards").mkdir()
    env = {"HOME": str(home), "TERM": "dumb", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    install = ["bash", "-c", "tracker --install-completion; exit $?"]
    subprocess.run(install, env=env, check=True, capture_output=True)
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(
        ["bash", "-i"], stdin=theirs, stdout=theirs, stderr=theirs, env=env, cwd=home, start_new_session=True
    )

    def read_until(mark):
        seen = b""
        while mark not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096)

    def press(keys):
        # Ctrl-A and Ctrl-E go to the ends of the line, to turn it into a command that saves it.
        os.write(ours, f"{keys}\x01echo \x05 > line; echo do''ne\n".encode())
        read_until(b"done")
        return (home / "line").read_text().strip()

    os.write(ours, b"PS1='rea''dy> '\n")
    read_until(b"ready> ")
    yield press
    shell.kill()
    shell.wait()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ("tracker sim\t", "tracker simulate"),
        ("tracker run gl\t--log-f\tj\t", "tracker run glucose --log-format json"),
        ("tracker init occ\t", "tracker init occupancy"),
        ("tracker schema pos\t", "tracker schema posterior"),
        ("tracker check pl\t", "tracker check plant.yaml"),
        ("tracker check wa\t", "tracker check wards/"),
    ],
)
@pytest.mark.slow
def test_tab_completes_commands_options_scenarios_and_files(bash, keys, line):
    assert bash(keys) == line


def test_help_and_completion_import_nothing_heavy():
    code = "import sys, tracker.cli; print(*{'numpy', 'pydantic', 'asyncio', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
