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
        ("rate: &a {<<: *a}", "50 levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "aliases and",
        ),
        (f"a: &a {'x' * 20_000}\nb: &b [{'*a, ' * 50}]\nc: [{'*b, ' * 50}]", "aliases and includes"),
        (
            f"a: &a {{? {'x' * 20_000} : 1}}\nb: &b [{'*a, ' * 50}]\nc: [{'*b, ' * 50}]",
            "aliases and includes",
        ),
        (
            "include: [&a0 [1]" + "".join(f", &a{n + 1} [*a{n}, *a{n}]" for n in range(30)) + "]",
            "aliases and",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_broken_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(TrackerError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("files", "body", "message"),
    [
        (30, "a: {{include: {0}}}\nb: {{include: {0}}}", "aliases and includes"),
        (400, "include: {0}", "50 levels"),
    ],
)
def test_includes_that_multiply_or_nest_without_end_are_refused(tmp_path, files, body, message):
    for number in range(files):
        (tmp_path / f"{number}.yaml").write_text(body.format(f"{number + 1}.yaml"))
    (tmp_path / f"{files}.yaml").write_text("rate: 1")
    with pytest.raises(TrackerError, match=message):
        Document(tmp_path / "0.yaml")


def test_a_large_part_may_be_included_by_many_models(tmp_path):
    (tmp_path / "part.yaml").write_text(f"table: {list(range(4000))}")
    (tmp_path / "a.yaml").write_text("".join(f"m{n}: {{include: part.yaml}}\n" for n in range(40)))
    data = Document(tmp_path / "a.yaml").data
    assert len(data) == 40 and data["m39"]["table"][-1] == "3999"
