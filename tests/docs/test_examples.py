import pytest

from tests.docs.pages import PAGES, Block, blocks, name
from tests.docs.reader import Reader


@pytest.fixture
def reader(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with Reader(tmp_path) as reader:
        yield reader


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=name)
@pytest.mark.slow
def test_the_examples_do_what_the_page_shows(page, reader):
    reader.follow(list(blocks(page)))


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("console", "$ echo 0.25\n0.3…\n"),
        ("console", "$ echo one; echo two\none\n"),
        ("console", "$ echo one; false\none\n"),
        ("sh", "tracker run ward --brokr embedded\n"),
        ("sh", "tracker launch ward\n"),
        ("pycon", ">>> 1 + 1\n3\n"),
        ("python", "from tracker import absent\n"),
        ("yaml", "models: {m: {family: room, alarms: {a: {of: absent.yes, raise: 0.5}}}}\n"),
        ("yaml", "calibration: {recalibrat: true}\n"),
        ("json", "{'a': 1}\n"),
    ],
)
@pytest.mark.slow
def test_a_wrong_example_is_caught(language, text, reader):
    with pytest.raises(AssertionError, match=r"^page\.md:7: "):
        reader.follow([Block(language, {}, text, "page.md:7")])
