import pytest

from tracker.base.documents import Document, Section
from tracker.errors import TrackerError


class Example(Section):
    states: list[str]
    rate: float


def load(folder, text):
    (folder / "a.yaml").write_bytes(text.encode())
    return Document(folder / "a.yaml").validate(Example)


def test_states_stay_as_typed_and_numbers_are_numbers(tmp_path):
    loaded = load(tmp_path, "\ufeffstates: [on, no, 01]\r\nrate: 1e-3\r\n")
    assert (loaded.states, loaded.rate) == (["on", "no", "01"], 0.001)


def test_an_included_file_is_overridden_or_blamed(tmp_path):
    (tmp_path / "b.yaml").write_text("states: [a]\nrate: fast\n")
    assert load(tmp_path, "include: b.yaml\nrate: 2\n") == Example(states=["a"], rate=2)
    with pytest.raises(TrackerError, match=r"b\.yaml:2: rate"):
        load(tmp_path, "include: b.yaml\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: the file is empty"),
        ("rate: 1\nrate: 2", ":2: 'rate' appears twice"),
        ("rate: 1\n\tstates: []", ":2: not valid YAML"),
        ("rate: 1", "'states' is missing"),
        ("include: a.yaml", "includes itself"),
        ("rate: &a [*a]", "50 levels"),
    ],
)
def test_a_broken_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(TrackerError, match=message):
        load(tmp_path, text)
