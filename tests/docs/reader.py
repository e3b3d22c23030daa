"""Follows one page from top to bottom, as its reader would."""

import ast
import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path

from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from tests.conftest import ROOT, skip_or_fail
from tests.rig import MOSQUITTO, Mosquitto, wait_for
from tracker.base.documents import Document
from tracker.cli import build_command
from tracker.decisions.trees_file import TreeConfig
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.networks.formats import read_network
from tracker.schemas import json_schema

CLIENTS = ("mosquitto_pub", "mosquitto_sub")


def matches(shown, output):
    """`…` stands for any text, and on a line of its own for any lines."""
    pattern = re.escape(shown).replace("…\\\n", "…").replace("…", ".*")
    return re.fullmatch(pattern + "\n?", output, re.DOTALL) is not None


@cache
def _sections():
    """Validators for the whole config and for each of its sections, none of whose own keys is required."""
    whole = json_schema("config")
    parts = [whole["else"], *(part["else"] for part in whole["$defs"].values())]
    closed = [part for part in parts if part.get("additionalProperties") is False]
    # A fragment may also be one named entry, such as an input.
    closed += [{"additionalProperties": part | {"type": "object"}} for part in closed]
    return [Draft202012Validator(part | {"required": [], "$defs": whole["$defs"]}) for part in closed]


class Reader(ExitStack):
    """Works in the current folder. `follow` raises AssertionError where a block is wrong."""

    def __init__(self, scratch):
        super().__init__()
        self._scratch, self._names = scratch, {"__name__": "manual"}
        self._background = self.enter_context(ExitStack())
        Path("scenarios").symlink_to(ROOT / "scenarios")

    def follow(self, page):
        for block in page:
            if "file" in block.marks:
                Path(block.marks["file"]).write_text(block.text)
        for block in page:
            try:
                getattr(self, f"_{block.language}", lambda block: None)(block)
            except Exception as error:
                raise AssertionError(f"{block.place}: {error}") from error

    def _python(self, block):
        tree = ast.parse(block.text)
        if block.marks.keys() & {"sketch", "file"}:
            tree.body = [line for line in tree.body if isinstance(line, ast.Import | ast.ImportFrom)]
        exec(compile(tree, block.place, "exec"), self._names)

    def _pycon(self, block):
        test, report = doctest.DocTestParser().get_doctest(block.text, self._names, block.place, None, 0), []
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
        assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
        self._names = test.globs

    def _json(self, block):
        data = json.loads(block.text)
        if "schema" in block.marks:
            Draft202012Validator(json_schema(block.marks["schema"])).validate(data)

    def _yaml(self, block):
        data, path = YAML(typ="safe").load(block.text), Path(block.marks.get("file", "example.yaml"))
        if "sketch" in block.marks:
            return
        path.write_text(block.text)
        if "models" in data or "include" in data:
            Draft202012Validator(json_schema("config")).validate(data)
            try:
                load_config(path)
            except TrackerError as error:
                # The reader's own map or network is absent, unless the page saves this config to run it.
                assert "file" not in block.marks and "there is no file" in str(error), error
        elif "choose" in data:
            Document(path).validate(TreeConfig)
        elif "variables" in data:
            read_network(path)
        else:
            assert any(section.is_valid(data) for section in _sections()), "this fits no section of a config"

    def _sh(self, block):
        commands = build_command().commands
        for line in re.findall(r"^(?:\$ )?tracker (.+)", block.text.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(re.split(r" (?:\|+|&&|>) ", line)[0], comments=True)
            command = build_command() if words[0].startswith("-") else commands[words[0]]
            known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
            unknown = {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} - known
            assert unknown <= {"--help"}, f"no such option: {unknown}"

    def _console(self, block):
        steps = re.findall(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)
        if "sketch" in block.marks or not any(shown for _, shown in steps):
            return self._sh(block)
        for command, shown in steps:
            if "background" in block.marks:
                self._start(command, shown)
                continue
            result = subprocess.run(["bash", "-c", command], **self._options(subprocess.PIPE), timeout=120)
            output = result.stdout.decode()
            assert result.returncode == 0 and matches(shown, output), f"$ {command}\n{output}"
        return None

    def _start(self, command, shown):
        self._background.close()
        log = self._scratch / "background.log"
        with log.open("w") as file:
            process = subprocess.Popen(["bash", "-c", f"exec {command}"], **self._options(file))
        self._background.callback(process.wait, 30)
        self._background.callback(process.terminate)
        wait_for(lambda: process.poll() is not None or matches(shown + "…", log.read_text()), 120)
        assert process.poll() is None, log.read_text()

    def _options(self, output):
        return {
            "env": self._environment,
            "stdin": subprocess.DEVNULL,
            "stdout": output,
            "stderr": subprocess.STDOUT,
        }

    @cached_property
    def _environment(self):
        """The usual broker's address leads to one of our own, on a free port."""
        if not (MOSQUITTO and all(map(shutil.which, CLIENTS))):
            skip_or_fail("mosquitto and its clients are not installed")
        broker = self.enter_context(Mosquitto(self._scratch)).broker
        self.callback(self._background.close)
        for client in CLIENTS:
            script = self._scratch / client
            script.write_text(
                f'#!/bin/sh\nexec {shutil.which(client)} -h {broker.host} -p {broker.port} "$@"\n'
            )
            script.chmod(0o755)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("TRACKER_")}
        return inherited | {
            "PATH": f"{self._scratch}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TRACKER_BROKER": str(broker),
            "TRACKER_HTTP": "127.0.0.1:0",
        }
