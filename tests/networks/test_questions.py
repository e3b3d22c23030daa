"""Evidence of each kind, propositions, and the messages for a faulty model or question."""

import numpy as np
import pytest

from tracker.errors import Invalid, TrackerError
from tracker.networks import ImpossibleEvidence, Network, Table

STATES = ("no", "yes")


def table(name, parents, rows, states=STATES):
    return Table(name, states, parents, np.array(rows, dtype=float))


@pytest.fixture(scope="module")
def dentist():
    return Network(
        [
            table("Cavity", (), [0.8, 0.2]),
            table("Toothache", ("Cavity",), [[0.9, 0.1], [0.4, 0.6]]),
            table("notch depth", ("Cavity",), [[0.8, 0.2], [0.1, 0.9]], ("<5", ">=5")),
            table("order", (), [0.5, 0.5]),
        ]
    )


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("Cavity=yes | Toothache=yes", None, 0.6),
        ("Cavity", {"Toothache": "yes"}, 0.6),
        ("Cavity or Toothache", None, 0.28),
        ("Cavity", "Cavity OR Toothache", 0.2 / 0.28),
        ("not Cavity and Toothache or Cavity", None, 0.28),
        ("not(Cavity or Toothache != no)", None, 0.72),
        ("Cavity and not Cavity", None, 0),
        ("order and order=yes", None, 0.5),
        ("'notch depth' = >=5 | Cavity", "not Toothache", 0.9),
        ("not " * 1001 + "Cavity", None, 0.8),
    ],
    ids=lambda value: str(value)[:30],
)
def test_propositions(dentist, text, given, expected):
    assert dentist.probability(text, given) == pytest.approx(expected)


def test_a_sampled_proposition_has_a_standard_error(dentist):
    p = dentist.probability("Cavity | Cavity or Toothache", method="rejection", samples=20_000)
    assert p.method == "rejection"
    assert abs(p - 0.2 / 0.28) < 4 * p.standard_error < 0.05


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Cavty", "did you mean 'Cavity'"),
        ("Cavity=maybe", "no state 'maybe'"),
        ("Cavity and", "ends too soon"),
        ("", "ends too soon"),
        ("Cavity Toothache", "'Toothache' is unexpected"),
        ("order | Cavity and not Cavity", "probability zero"),
    ],
)
def test_a_faulty_proposition_is_explained(dentist, text, message):
    with pytest.raises(TrackerError, match=message):
        dentist.probability(text)


@pytest.mark.parametrize(
    ("finding", "expected"),
    [
        (True, 1),
        ("YES", 1),
        (None, 0.2),
        ({"likelihood": {"yes": 8, "no": 2}}, 0.5),
        ({"probs": {"yes": 0.8, "no": 0.2}, "prior": {"yes": 0.5, "no": 0.5}}, 0.5),
        ({"probs": {"yes": 0.7}}, 0.7),
    ],
)
def test_kinds_of_evidence(dentist, finding, expected):
    assert dentist.query({"Cavity": finding}).beliefs()["Cavity"]["probs"]["yes"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("finding", "message"),
    [
        ("yess", "did you mean 'yes'"),
        (["yes"], "not a known state"),
        ({"yes": 1}, "expected a state"),
        ({"likelihood": {"yes": 1}}, "no number for 'no'"),
        ({"likelihood": {"yes": 1, "no": -1}}, "outside the valid range"),
        ({"likelihood": {"yes": 0, "no": 0}}, "impossible"),
        ({"probs": {"yes": 0.7, "no": 0.7}}, "sums to 1.4"),
        ({"probs": {"yes": 0.7}, "prior": {"yes": 0}}, "prior is 0"),
    ],
)
def test_faulty_evidence_is_explained(dentist, finding, message):
    with pytest.raises(TrackerError, match=message):
        dentist.query({"Cavity": finding})


def test_impossible_evidence_leaves_the_next_query_right():
    network = Network([table("a", (), [0.5, 0.5]), table("b", ("a",), [[1, 0], [0.5, 0.5]])])
    with pytest.raises(ImpossibleEvidence, match="a, b"):
        network.query({"a": "no", "b": "yes"})
    assert network.query({"b": "no"})["a"]["no"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([table("a", ("b",), np.eye(2)), table("b", ("a",), np.eye(2))], "cycle: a -> b -> a"),
        ([table("rain", (), [1, 0]), table("a", ("rian",), np.eye(2))], "did you mean 'rain'"),
        ([table("b", (), [1, 0]), table("a", ("b",), [[1, 0], [0.5, 0.4]])], "0.9, not 1, where b=yes"),
        ([table("a", (), [1.5, -0.5])], "negative"),
        ([table("a", (), [np.nan, 1])], "finite"),
        ([table("a", (), [1, 0, 0])], "shape"),
        ([table("a", (), [1, 0], ("x", "x"))], "state 'x' twice"),
        ([table("a", (), [1, 0])] * 2, "defined twice"),
    ],
)
def test_a_faulty_model_names_its_node(nodes, message):
    with pytest.raises(Invalid, match=message) as caught:
        Network(nodes)
    assert caught.value.path == ("a",)


def test_rounded_rows_are_rescaled():
    network = Network([table("a", (), [0.33] * 3, ("x", "y", "z"))])
    assert network.evidence_probability({"a": "x"}) == pytest.approx(1 / 3)
