import json

import pytest
from pytest import approx
from typer.testing import CliRunner

from tracker.cli import app
from tracker.decisions.trees import load_tree
from tracker.decisions.trees_flips import flips
from tracker.errors import TrackerError


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_gangrene_gives_the_textbook_answers():
    answer = json.loads(run("decide", "textbook/gangrene", "--json"))
    assert answer["best"] == "medicine"
    assert answer["expected_utility"] == approx({"medicine": 871.5, "amputate_foot": 841.5})
    assert answer["policy"][1] == {
        "after": ["medicine", "worsen"],
        "best": "amputate_leg",
        "expected_utility": approx({"amputate_leg": 686, "more_medicine": 597}),
        "followed": True,
    }


def test_a_flip_keeps_the_other_outcomes_in_proportion():
    otherwise = 686 * 0.25 / 0.30
    flip = (841.5 - otherwise) / (1000 - otherwise)
    shown = run("decide", "textbook/gangrene", "--vary", "medicine/recover")
    assert f"First: amputate_foot below {flip:.6g}, medicine above" in shown


def test_the_culture_sensitivity_at_which_treatment_changes():
    # Treating on a positive culture gains 30 P(infected, positive) − 8 P(not, positive) = a·s + b.
    a = 30 * 0.145 * 0.30 - 8 * 0.855 * 0.01
    b = (30 * 0.145 * 0.70 - 8 * 0.855 * 0.99) * 0.05
    answer = json.loads(run("decide", "textbook/sepsis_treatment", "--json"))
    assert answer["expected_utility"]["culture"] == approx(94.2 + a * 0.9 + b - 0.5)
    assert answer["sensitivity"]["flips"] == [
        {"after": [], "at": approx((0.5 - b) / a), "below": "wait", "above": "culture"},
        {"after": ["culture", "yes"], "at": approx(-b / a), "below": "wait", "above": "treat"},
    ]


def test_a_query_values_the_culture_as_the_tree_does():
    tree = json.loads(run("decide", "textbook/sepsis_treatment", "--json"))
    asked = run("query", "textbook/sepsis", "--decision", "textbook/sepsis_utilities", "--next", "--json")
    answer = json.loads(asked)
    assert answer["decision"]["best"] == "wait"
    assert {row["input"]: row["net"] for row in answer["next"]}["positive_culture"] == approx(tree["margin"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("{chance: {x: {p: 0.5, utility: 1}, y: {p: 0.2, utility: 1}}}", "sum to 0.7"),
        ("{chance: {x: 1, y: 2}}", "only one outcome may leave out"),
        ("{variable: v, chance: {x: 1}}", "needs a 'network'"),
        ("{p: 0.5, utility: 1}", "an option is chosen"),
        ("{utilty: 1}", "did you mean 'utility'"),
    ],
)
def test_a_faulty_tree_is_refused_with_its_line(tmp_path, option, message):
    (path := tmp_path / "tree.yaml").write_text(f"choose:\n  a: 1\n  b: {option}\n")
    with pytest.raises(TrackerError, match=f"tree.yaml:3: .*{message}"):
        load_tree(path)


def test_an_unknown_probability_is_refused(scenarios):
    with pytest.raises(TrackerError, match="did you mean 'medicine/recover'"):
        flips(load_tree(scenarios / "textbook/gangrene.yaml"), "medicine/recovers")
    with pytest.raises(TrackerError, match="bacteraemia=STATE"):
        flips(load_tree(scenarios / "textbook/sepsis_treatment.yaml"), "positive_culture=yes")
