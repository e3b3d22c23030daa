import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tracker
from tracker.numerics.kernel_cache import sources

PACKAGE = Path(tracker.__file__).parent

SCRIPT = """
from tracker.numerics.kernels import kernel

@kernel()
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.fixture
def run_read_only(tmp_path):
    """A file where the cache's folder would go stands for a read-only install, even to root."""
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "__pycache__").touch()

    def run(home):
        environment = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
        command = [sys.executable, tmp_path / "script.py"]
        return subprocess.run(command, env=environment | {"HOME": str(home)}, capture_output=True, text=True)

    return run


@pytest.mark.slow
def test_a_read_only_install_keeps_its_kernels_in_the_users_cache(run_read_only, tmp_path):
    assert [run_read_only(tmp_path / "home").stdout for _ in range(2)] == ["42 0\n", "42 1\n"]


@pytest.mark.slow
def test_with_nowhere_to_write_kernels_still_run_and_the_remedy_is_named(run_read_only, tmp_path):
    result = run_read_only(tmp_path / "script.py")
    assert result.stdout == "42 0\n" and "NUMBA_CACHE_DIR" in result.stderr


MODULES = {
    "limits": "FACTOR = 2\n",
    "callee": """
from tracker.numerics.kernels import kernel
from tracker.trial import limits

@kernel()
def scale(x):
    return limits.FACTOR * x
""",
    "caller": """
from tracker.numerics.kernels import kernel
from tracker.trial.callee import (
    scale,
)

@kernel()
def outer(x):
    return scale(x) + 1

print(outer(10), "cached" if outer.stats.cache_hits else "compiled")
""",
    "unrelated": "NAME = 1\n",
}


class Install:
    """A copy of the package with a few more modules, and a cache that outlasts edits to it."""

    def __init__(self, folder):
        self.folder, self.modules = folder, folder / "tracker" / "trial"
        shutil.copytree(PACKAGE, folder / "tracker", ignore=shutil.ignore_patterns("__pycache__"))
        self.modules.mkdir()
        for name, text in MODULES.items():
            (self.modules / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        path = self.modules / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))

    def run(self, first="pass"):
        command = [sys.executable, "-B", "-c", f"{first}; import tracker.trial.caller"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(self.folder / "cache")}
        return subprocess.check_output(command, cwd=self.folder, env=environment, text=True).strip()

    def cached(self):
        return sorted(file.name.partition(".")[0] for file in self.folder.glob("cache/*/*"))


@pytest.mark.slow
def test_an_upgrade_runs_no_old_code_and_leaves_none_behind(tmp_path):
    install = Install(tmp_path)
    assert install.run() == "21 compiled"
    files = install.cached()
    assert set(files) == {"callee", "caller"}

    install.edit("unrelated", "1", "2")
    assert install.run() == "21 cached"
    install.edit("callee", "FACTOR * x", "FACTOR - x")
    assert install.run() == "-7 compiled"
    install.edit("limits", "2", "3")
    install.edit("callee", "@kernel", "\n@kernel")  # Numba names its files by line number.
    assert install.run() == "-6 compiled"
    install.edit("limits", "3", "4")
    assert install.run() == "-5 compiled"
    assert install.run("import numpy; numpy.__version__ += '.post1'") == "-5 compiled"
    assert install.cached() == files

    (install.modules / "callee.py").rename(install.modules / "renamed.py")
    install.edit("caller", "callee", "renamed")
    assert install.run() == "-5 compiled"
    assert set(install.cached()) == {"caller", "renamed"}


@pytest.mark.slow
def test_the_key_covers_every_import_that_pythons_parser_finds():
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    for path in files.values():
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
        assert {files[name] for name in names & files.keys()} <= sources(path), path
    assert files["tracker.estimators.health"] in sources(files["tracker.estimators.kalman.filter"])
