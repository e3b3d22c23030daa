import json

import pytest
from typer.testing import CliRunner

from tracker.base.scenarios import scenario_names
from tracker.cli import app
from tracker.engine import load_config
from tracker.engine.config import check_config
from tracker.errors import TrackerError
from tracker.schemas import json_schema


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*arguments):
    return CliRunner().invoke(app, ["init", *arguments], catch_exceptions=False).stdout


def test_without_a_scenario_it_lists_them_and_writes_nothing(tmp_path):
    rows = dict(line.split(maxsplit=1) for line in init().splitlines()[:-2])
    assert list(rows) == scenario_names()
    assert rows["spam"] == "Says whether a text message is spam"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", scenario_names())
@pytest.mark.slow
def test_a_copy_is_the_same_model_and_stands_alone(name, tmp_path):
    folder = tmp_path / "new" / "my site"
    init(name, str(folder))
    copy, warnings = check_config(folder)
    assert not warnings
    assert [each.version for each in copy.models.values()] == [
        each.version for each in load_config(name).models.values()
    ]
    assert "](../" not in (folder / "README.md").read_text()


@pytest.mark.slow
def test_the_config_links_its_schema_for_editors(tmp_path):
    assert "tracker check room" in init("room")
    comment, _, link = (tmp_path / "room/tracker.yaml").read_text().splitlines()[0].partition("=")
    assert comment == "# yaml-language-server: $schema"
    assert json.loads((tmp_path / "room" / link).read_text()) == json_schema("config")


@pytest.mark.parametrize("make", [lambda path: path.write_text("mine"), lambda path: path.symlink_to("gone")])
@pytest.mark.slow
def test_it_writes_nothing_if_any_file_is_in_the_way(make, tmp_path):
    make(tmp_path / "README.md")
    with pytest.raises(TrackerError, match=r"it would replace README\.md"):
        init("room", ".")
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
    assert (tmp_path / "README.md").is_symlink() or (tmp_path / "README.md").read_text() == "mine"


def test_mistakes_are_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TrackerError, match="did you mean 'room'"):
        init("rooms")
    with pytest.raises(TrackerError, match="file/x: Not a directory"):
        init("room", "file/x")
