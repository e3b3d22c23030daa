import math

import numpy as np
import pytest
from scipy.stats import norm

from tests.engine.rig import T, cause, on, send
from tracker.engine import Config, Engine
from tracker.engine.config import check_config, load_config
from tracker.errors import TrackerError
from tracker.networks import Gaussian, Network, Table

YES_NO = ("no", "yes")
ILL = np.array([0.8, 0.2])
FEVER = np.array([[0.9, 0.1], [0.3, 0.7]])
RASH = np.array([[1.0, 0.0], [0.6, 0.4]])
NODES = [
    Table("ill", YES_NO, (), ILL),
    Table("fever", YES_NO, ("ill",), FEVER),
    Table("rash", YES_NO, ("ill",), RASH),
]
BIF = """network n {}
variable a { type discrete [2] {no, yes}; }
variable id { type discrete [2] {no, yes}; }
probability (a) { table %s; }
probability (id | a) { (no) 0.9, 0.1; (yes) 0.2, 0.8; }
"""


def make(nodes=NODES, **settings):
    model = {"family": "network", "network": Network(nodes), **settings}
    return Engine(Config.model_validate({"models": {"m": model}}))


def enumerated(ill=(1, 1), fever=(1, 1), rash=(1, 1)):
    """Each node's chance of yes, given a likelihood for each."""
    joint = np.einsum("i,if,ir,i,f,r->ifr", ILL, FEVER, RASH, ill, fever, rash)
    return {node.name: joint.take(1, axis).sum() / joint.sum() for axis, node in enumerate(NODES)}


def posterior(events):
    return on("posterior", events)[-1]


def chances(events):
    beliefs = posterior(events)["beliefs"]
    return pytest.approx({name: belief["probs"]["yes"] for name, belief in beliefs.items()}, abs=1e-6)


def test_findings_join_are_replaced_and_expire():
    engine = make(expires=100, inputs={"rash": {"expires": 1000}})
    events = send(engine, {"ts": T, "fever": True})
    assert chances(events) == enumerated(fever=(0, 1))
    assert posterior(events)["method"] and "errors" not in posterior(events)
    events = send(engine, {"ts": T + 1, "rash": "no"})
    assert chances(events) == enumerated(fever=(0, 1), rash=(1, 0))
    assert posterior(events)["evidence"]["log_likelihood"] == pytest.approx(math.log(0.164 / 0.22))
    assert chances(send(engine, {"ts": T + 2, "fever": "no"})) == enumerated(fever=(1, 0), rash=(1, 0))
    assert chances(send(engine, {"ts": T, "rash": "yes"}, entity="other")) == enumerated(rash=(0, 1))
    assert chances(send(engine, {"ts": T + 200})) == enumerated(rash=(1, 0))
    assert chances(send(engine, {"ts": T + 2000})) == enumerated()


def test_a_message_costs_one_query(monkeypatch):
    engine, calls, query = make(), [], Network.query
    monkeypatch.setattr(Network, "query", lambda *args, **options: calls.append(1) or query(*args, **options))
    for value in ("yes", "no", "no", "yes"):
        send(engine, {"fever": value})
    assert len(calls) == 4


@pytest.mark.parametrize(("temp", "fever"), [(34, (0, 1)), (35, (1, 0)), (37.99, (1, 0)), ("38", (0, 1))])
def test_numbers_are_binned(temp, fever):
    source = {"node": "fever", "edges": [35, 38], "states": ["yes", "no", "yes"], "max": 45}
    engine = make(inputs={"temp": source})
    assert chances(send(engine, {"temp": temp})) == enumerated(fever=fever)
    assert cause(send(engine, {"temp": 99})) == "bad_value"


def test_a_number_feeds_a_continuous_node():
    pulse = Gaussian("pulse", ("ill",), np.array([70.0, 100.0]), np.zeros((2, 0)), np.array([10.0, 15.0]))
    engine = make([*NODES, pulse], inputs={"hr": {"node": "pulse"}}, publish=["ill", "fever", "rash"])
    assert chances(send(engine, {"hr": 91})) == enumerated(ill=norm.pdf(91, [70, 100], [10, 15]))


def test_soft_findings_on_one_node_multiply_and_yield_to_a_hard_one():
    score = {"node": "fever", "evidence": "classifier"}
    engine = make(inputs={"camera": score, "touch": {"node": "fever", "evidence": "likelihood"}})
    assert chances(send(engine, {"camera": 0.6, "touch": 2})) == enumerated(fever=(0.4 / 0.78, 1.2 / 0.22))
    assert chances(send(engine, {"fever": "no"})) == enumerated(fever=(1, 0))
    assert posterior(send(engine, {"camera": 1}))["status"] == "conflict"


def test_impossible_findings_keep_the_last_belief():
    engine = make()
    send(engine, {"ill": "no"})
    events = send(engine, {"rash": "yes"})
    assert on("alarm", events)[-1]["inputs"] == ["rash"]
    assert chances(events) == enumerated(ill=(1, 0))
    assert chances(send(engine, {"rash": "yes", "ill": "yes"})) == enumerated(rash=(0, 1))


def test_facts_outlast_expiry():
    engine = make(expires=10)
    events = send(engine, {"command": "facts", "facts": {"fever": "yes"}}, kind="commands")
    assert chances(events) == enumerated(fever=(0, 1))
    send(engine, {"ts": T, "rash": "no"})
    assert chances(send(engine, {"ts": T + 100})) == enumerated(fever=(0, 1))


def test_a_reset_gives_each_variable_its_belief_or_is_refused():
    def reset(**yes):
        beliefs = {name: {"probs": {"no": 1 - p, "yes": p}} for name, p in yes.items()}
        return send(engine, {"command": "reset", "beliefs": beliefs}, kind="commands")

    engine = make()
    assert chances(reset(ill=0.5, fever=0.6)) == {"ill": 0.5, "fever": 0.6, "rash": 0.2}
    reset(ill=0.5)
    assert chances(send(engine, {"fever": "yes"})) == enumerated(ill=(1, 4), fever=(0, 1))
    assert cause(reset(ill=0.1, rash=0.9)) == cause(reset(ill=0, rash=1)) == "bad_command"


def test_sampled_answers_carry_their_errors():
    answer = posterior(send(make(method="likelihood_weighting"), {"fever": "yes"}))
    assert answer["method"] == "likelihood_weighting" and answer["errors"]["ess"] > 1000
    assert answer["beliefs"]["ill"]["probs"]["yes"] == pytest.approx(0.14 / 0.22, abs=0.03)


def test_rare_findings_get_more_samples_and_then_count_as_a_conflict(caplog):
    nodes = [Table("ill", YES_NO, (), np.array([0.9, 0.1])), *NODES[1:]]
    engine = make(nodes, method="rejection", samples=400)
    assert posterior(send(engine, {"rash": "yes"}))["status"] == "ok"
    assert posterior(send(engine, {"fever": "no"}))["status"] == "conflict"
    assert "samples" in caplog.text and "Traceback" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "inputs"),
    [
        ({"inputs": {"temp": {"node": "fever", "edges": [38]}}}, {"temp", "ill", "rash"}),
        ({"inputs": {"rash": {}}, "other_inputs": False}, {"rash"}),
        ({"table": {"labels": {"ill": "ill"}}}, {"fever", "rash"}),
    ],
)
def test_which_nodes_are_inputs(settings, inputs):
    assert make(**settings).config.models["m"].inputs.keys() == inputs


def write(folder, settings, prior="0.5, 0.5"):
    (folder / "n.bif").write_text(BIF % prior)
    (folder / "tracker.yaml").write_text(f"models:\n  m:\n    family: network\n    {settings}\n")
    return folder


def test_a_network_may_be_written_in_place(tmp_path):
    inline = "network:\n      variables:\n        a: {probs: 0.3}\n        b: {table: {a=no: 0.1, a=yes: %s}}"
    engine = Engine(load_config(write(tmp_path, inline % 0.7)))
    assert chances(send(engine, {"b": "yes"})) == {"a": 0.75, "b": 1}
    with pytest.raises(TrackerError, match=r"tracker.yaml:7: models.m.network.variables.b"):
        load_config(write(tmp_path, inline % 7))


def test_the_version_follows_the_files_content(tmp_path):
    priors = ["0.5, 0.5", "0.50, 0.50", "0.4, 0.6"]
    first, same, other = (
        load_config(write(tmp_path, "network: n.bif", p)).models["m"].version for p in priors
    )
    assert first == same != other
    assert "'id'" in check_config(tmp_path)[1][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("publish: [aa]", "unknown variable 'aa'"),
        ("method: magic", "magic"),
        ("inputs: {x: {}}", "no node 'x'"),
        ("inputs: {a: {kind: sample}}", "its kind is held"),
        ("inputs: {a: {edges: [1, 2]}}", "3 bins, for 2 states"),
        ("inputs: {a: {edges: [2, 1]}}", "above the one before"),
        ("inputs: {a: {edges: [1], states: [no, yse]}}", "did you mean 'yes'"),
        ("inputs: {a: {min: 0}}", "needs 'edges'"),
        ("inputs: {a: {}, b: {node: a}}", "could disagree"),
    ],
)
def test_a_faulty_setting_is_refused_with_its_line(tmp_path, settings, message):
    with pytest.raises(TrackerError, match=f"tracker.yaml:5: .*{message}"):
        load_config(write(tmp_path, f"network: n.bif\n    {settings}"))


@pytest.mark.parametrize(("name", "message"), [("gone.bif", "no file"), ("n.bif", "n.bif:4")])
def test_a_faulty_network_file_is_named(tmp_path, name, message):
    with pytest.raises(TrackerError, match=f"tracker.yaml:4: .*{message}"):
        load_config(write(tmp_path, f"network: {name}", "0.5, 0.9"))


@pytest.mark.parametrize(("above", "rare"), [(5, 0.03), (5, 0.3), (-4, 0.03), (19, 0.03)])
def test_an_event_on_a_continuous_node_has_the_chance_of_its_mixture(above, rare):
    ill = Table("ill", YES_NO, (), np.array([1 - rare, rare]))
    level = Gaussian("level", ("ill",), np.array([0.0, 10.0]), np.zeros((2, 0)), np.ones(2))
    engine = make([ill, level, NODES[1]], events={"high": {"variable": "level", "above": above}})
    weights = ill.probabilities * FEVER[:, 0]
    expected = weights @ norm.sf(above, [0, 10]) / weights.sum()
    assert posterior(send(engine, {"fever": "no"}))["events"]["high"] == pytest.approx(expected, 1e-6, 0)
    assert posterior(send(engine, {"level": 6}))["events"]["high"] == (above < 6)
