import gzip
import random
import re

import numpy as np
import pyagrum
import pytest

from tracker.errors import TrackerError
from tracker.networks import Network
from tracker.networks.formats import read_network, source, write_network
from tracker.networks.nodes import Table

BIF = """// A comment
network "Lung study" { property source http://example.org/it's; }
variable age { type discrete[3] { 0, 5-12, >=12 }; property "position = (1; 2)"; }
variable "x ray" { /* two
lines */ type discrete [ 2 ] { Normal Asy/Patch }; }
variable cough { type discrete [ 2 ] { yes, no }; }
probability ( age ) { table 0.33, 0.33, 0.33; }
probability ( "x ray" age ) { table 0.9 0.8 0.7 // the first state
  0.1 0.2 3e-1; }
probability ( cough | "x ray", age ) {
  (Asy/Patch, >=12) 0.6, 0.4;
  default 0.1, 0.9;
}
"""
XMLBIF = """<?xml version="1.0"?>
<!DOCTYPE BIF [
  <!ELEMENT BIF ( NETWORK )*>
  <!ATTLIST VARIABLE TYPE (nature|decision|utility) "nature">
]>
<BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE TYPE="nature"><NAME>a</NAME><OUTCOME>&lt;5</OUTCOME><OUTCOME>more</OUTCOME></VARIABLE>
<VARIABLE><NAME>b</NAME><OUTCOME>t</OUTCOME><OUTCOME>f</OUTCOME></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.2 0.8</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><GIVEN>a</GIVEN><TABLE>0.6 0.4 0.1 0.9</TABLE></DEFINITION>
</NETWORK></BIF>
"""
XDSL = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="g"><nodes>
<cpt id="a"><state id="x"/><state id="y"/><state id="z"/><probabilities>0.2 0.3 0.5</probabilities></cpt>
<deterministic id="d"><state id="on"/><state id="off"/><parents>a</parents>
<resultingstates>off on off</resultingstates></deterministic>
<noisymax id="n"><state id="high"/><state id="mild"/><state id="none"/><parents>a d</parents>
<strengths>1 2 0 0 1</strengths>
<parameters>0.5 0.3 0.2 0.1 0.2 0.7 0 0 1 0.2 0.2 0.6 0 0 1 0 0.1 0.9</parameters></noisymax>
</nodes><extensions><genie><node id="a"><name>A long name</name></node></genie></extensions></smile>
"""
HUGIN = """class farm { inputs = ();
discrete node subsidy { label = "50% {off};"; states = ("no" "yes"); } % a comment
continuous node harvest { }
continuous node cost { }
potential (subsidy) { data = (7 3); }
potential (harvest |) { data = normal (5, 4); }
potential (cost | harvest subsidy) { data = ( normal (12.5 - 0.5 * harvest, 1) % no
  normal (-1e-1 + harvest, 9) ); }
}
"""
YAML = """variables:
  pump: {states: [on, off], probs: {on: 1e-3}}
  load: {states: [01, low, null_], probs: {01: 0.33, low: 0.33, null_: 0.33}}
  hot:
    table:
      pump=on, load=low: 0.9
      pump=off: {no: 0.8}
      else: 0.5
  either: {function: {hot=yes: yes, pump=on: yes, else: no}}
  noise:
    states: [loud, quiet, hum]
    noisy_max:
      severity: [quiet, hum, loud]
      causes: {load=low: {hum: 0.3, loud: 0.2}, hot=yes: {loud: 0.5}}
      leak: {hum: 0.1}
  leak:
    states: [yes, no]
    noisy_or: {causes: {hot=yes: 0.4, pump=on: 0.8}, leak: 0.1}
  trip:
    states: [yes, no]
    logit: {intercept: -1, weights: {hot=yes: 2, load=01: 0.5}}
"""
SAMPLES = {"a.bif": BIF, "a.xml": XMLBIF, "a.xdsl": XDSL, "a.net": HUGIN, "a.yaml": YAML}


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_network(tmp_path / name)

    return read


def assert_same(first, second):
    assert list(first.nodes) == list(second.nodes)
    for name, node in first.nodes.items():
        np.testing.assert_equal(vars(node), vars(second.nodes[name]))


def assert_tables_match(network, peer):
    assert set(network.nodes) == set(peer.names())
    for name, node in network.nodes.items():
        assert node.states == tuple(peer.variable(name).labels())
        axes = list(peer.cpt(name).names)[::-1]
        table = peer.cpt(name).toarray().transpose([axes.index(member) for member in (*node.parents, name)])
        np.testing.assert_allclose(node.probabilities, table / table.sum(axis=-1, keepdims=True), atol=1e-6)


def test_public_networks_have_the_tables_that_pyagrum_reads(public_data, tmp_path):
    # pyAgrum cannot parse the states of child.bif.
    files = [f for f in (public_data / "networks").iterdir() if f.name not in ("Pinball.xdsl", "child.bif")]
    assert len(files) >= 14
    for file in files:
        plain = tmp_path / file.name.removesuffix(".gz")
        plain.write_bytes(gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes())
        assert_tables_match(read_network(file), pyagrum.loadBN(str(plain)))
    assert read_network(public_data / "networks/child.bif").nodes["CO2Report"].states == ("<7.5", ">=7.5")
    with pytest.raises(TrackerError, match="influence diagram"):
        read_network(public_data / "networks/Pinball.xdsl")


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net", "xdsl"])
def test_files_pass_to_and_from_pyagrum(suffix, tmp_path):
    pyagrum.initRandom(1)
    peer = pyagrum.fastBN("a{p|q|r}->c{s|t}<-b{u|v|w|x};c->d{y|z}")
    pyagrum.saveBN(peer, str(tmp_path / f"theirs.{suffix}"))
    network = read_network(tmp_path / f"theirs.{suffix}")
    assert_tables_match(network, peer)
    write_network(network, tmp_path / "ours.bif")
    assert_tables_match(network, pyagrum.loadBN(str(tmp_path / "ours.bif")))


def test_bif_takes_tables_defaults_labelled_rows_and_comments(read):
    nodes = read("a.bif", BIF).nodes
    assert nodes["age"].states == ("0", "5-12", ">=12")
    np.testing.assert_allclose(nodes["age"].probabilities, 1 / 3)
    np.testing.assert_allclose(nodes["x ray"].probabilities[:, 1], [0.1, 0.2, 0.3])
    np.testing.assert_allclose(nodes["cough"].probabilities[..., 0], [[0.1, 0.1, 0.1], [0.1, 0.1, 0.6]])


def test_xmlbif_may_have_an_inline_dtd(read):
    assert read("a.xml", XMLBIF).query({"a": "<5"})["b"]["t"] == pytest.approx(0.6)


def test_genie_noisy_max_follows_its_strengths(read):
    network = read("a.xdsl", XDSL)
    for state, none, high in (("x", 0.9, 0), ("y", 0.2 * 0.6 * 0.9, 1 - 0.5 * 0.8), ("z", 0.7 * 0.9, 0.1)):
        posterior = network.query({"a": state})["n"]
        assert (posterior["none"], posterior["high"]) == pytest.approx((none, high))


@pytest.mark.parametrize(
    ("state", "numbers", "names"),
    [
        ('<state id="" />', "<intervals>-inf 0 2.5 10</intervals>", ["-inf - 0", "0 - 2.5", "2.5 - 10"]),
        ("<state />", "<pointvalues>1 2 4</pointvalues>", ["1", "2", "4"]),
        ('<state id="" />', "", ["State0", "State1", "State2"]),
    ],
)
def test_genie_states_without_ids_are_named_by_their_numbers(read, state, numbers, names):
    text = f"""<smile><nodes>
    <cpt id="size">{state * 3}{numbers}<probabilities>0.2 0.3 0.5</probabilities></cpt>
    <cpt id="big"><state id="no"/><state id="yes"/><intervals>0 1 2</intervals><parents>size</parents>
    <probabilities>1 0 0.5 0.5 0.1 0.9</probabilities></cpt></nodes></smile>"""
    posterior = read("a.xdsl", text).query({"big": "yes"})["size"]
    assert [posterior[name] for name in names] == pytest.approx([0, 0.25, 0.75])
    with pytest.raises(TrackerError, match=":2: expected 5 numbers, not 2"):
        read("a.xdsl", text.replace(state * 3, state * 4 + "<intervals>0 1</intervals>").replace(numbers, ""))


def test_genie_changes_the_last_parent_fastest_and_agrum_the_first(read):
    node = """<cpt id="t"><state id="p"/><state id="q"/><parents>a d</parents>
    <probabilities>0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.5 0.5 0.6 0.4</probabilities></cpt></nodes>"""
    text = XDSL.replace("</nodes>", node)
    for app, expected in (("GeNIe 4.0", 0.3), ("aGrUM 3.3.1", 0.2)):
        network = read("a.xdsl", text.replace("<genie>", f'<genie app="{app}">'))
        assert network.query({"a": "y"})["t"]["p"] == pytest.approx(expected)
    with pytest.raises(TrackerError, match="order of rows is unknown"):
        read("a.xdsl", text.replace("<genie>", '<genie app="aGrUM 9.0.0">'))


def test_hugin_has_weights_and_variances(read):
    nodes = read("a.net", HUGIN).nodes
    np.testing.assert_allclose(nodes["subsidy"].probabilities, [0.7, 0.3])
    cost = nodes["cost"]
    np.testing.assert_allclose(
        [cost.intercept, cost.slopes[:, 0], cost.sd], [[12.5, -0.1], [-0.5, 1], [1, 3]]
    )


def test_yaml_keeps_states_as_typed_and_binds_rows_by_name(read):
    network = read("a.yaml", YAML)
    assert network.nodes["load"].states[0] == "01"
    assert network.query()["pump"] == pytest.approx({"on": 0.001, "off": 0.999})
    given = network.query({"hot": "yes", "pump": "on", "load": "low"})
    assert given["leak"]["yes"] == pytest.approx(1 - 0.6 * 0.2 * 0.9)
    assert given["noise"] == pytest.approx({"quiet": 0.225, "hum": 0.175, "loud": 0.6})
    assert given["trip"]["yes"] == pytest.approx(1 / (1 + np.exp(-1)))
    shuffled = YAML.replace("[yes, no]", "[no, yes]").replace("[on, off]", "[off, on]")
    shuffled = shuffled.replace("      pump=on, load=low: 0.9\n", "")
    shuffled = shuffled.replace("else: 0.5", "else: 0.5\n      load=low,pump = on: 0.9")
    for name, posterior in read("b.yaml", shuffled).query({"leak": "yes", "trip": "no"}).items():
        assert posterior == pytest.approx(network.query({"leak": "yes", "trip": "no"})[name])


@pytest.mark.parametrize("name", SAMPLES)
def test_gzip_bom_crlf_and_a_trip_through_yaml_change_nothing(name, read, tmp_path):
    network = read(name, SAMPLES[name])
    saved = ("\ufeff" + SAMPLES[name].replace("\n", "\r\n")).encode()
    assert_same(network, read(name.upper() + ".GZ", gzip.compress(saved)))
    assert_same(network, read(name, SAMPLES[name].replace("\n", "\r")))
    write_network(network, tmp_path / "out.yaml.gz")
    assert_same(network, read_network(tmp_path / "out.yaml.gz"))


@pytest.mark.parametrize("out", ["out.yaml", "out.bif"])
def test_awkward_names_survive_writing(out, tmp_path):
    names = (
        "a, b",
        'say "x"',
        "a=b",
        "else",
        "null",
        " pad ",
        "é#: {",
        "back\\",
        "// no",
        "a\nb",
        "(0;5]",
        "~",
    )
    rows = np.random.default_rng(0).dirichlet(np.ones(len(names)), len(names))
    nodes = [Table(name, names, names[at - 1 : at], rows if at else rows[0]) for at, name in enumerate(names)]
    write_network(Network(nodes, "it's: {odd}"), tmp_path / out)
    assert_same(Network(nodes), read_network(tmp_path / out))


def test_bif_spells_out_noisy_and_logit_nodes_but_refuses_continuous_ones(read, tmp_path):
    network = read("a.yaml", YAML)
    write_network(network, tmp_path / "out.bif")
    evidence = {"noise": "hum", "trip": "yes", "leak": "yes"}
    for name, posterior in read_network(tmp_path / "out.bif").query(evidence).items():
        assert posterior == pytest.approx(network.query(evidence)[name])
    with pytest.raises(TrackerError, match="continuous variable harvest"):
        write_network(read("a.net", HUGIN), tmp_path / "out.bif")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("a.yaml", "table:", "tabel:", r":5: .*did you mean 'table'"),
        ("a.yaml", "load=low: 0.9", "load=lwo: 0.9", r":6: .*did you mean 'low'"),
        ("a.yaml", "pump=off:", "pmup=off:", r":7: .*did you mean 'pump'"),
        ("a.yaml", "{no: 0.8}", "{no: 0.8, yes: 0.3}", r":7: .*sum to 1.1"),
        ("a.yaml", "      else: 0.5\n", "", r":5: .*no row for 'pump=on, load=01'"),
        ("a.yaml", "pump=off:", "pump=on:", r":7: .*disagree"),
        ("a.yaml", "pump=off:", "pump=off, either=no:", r":\d+: .*cycle"),
        ("a.yaml", "variables:", "models:", r":1: .*a tracker config"),
        ("a.bif", "0.6, 0.4", "0.6, 0.6", r":11: cough given x ray=Asy/Patch, age=>=12: .*sum to 1.2"),
        ("a.bif", "0.6, 0.4", "0.6, O.4", r":11: 'O.4' is not a number"),
        ("a.bif", "0.6, 0.4", "nan, 0.4", r":11: .*sum to nan"),
        ("a.bif", "0.1, 0.9;", "0.1, 0.9", r":12: expected ';'"),
        ("a.bif", "default 0.1, 0.9;", "", r":10: there is no row for"),
        ("a.bif", "( age ) { table", "( age | cough ) { default", r":\d+: .*cycle"),
        ("a.bif", "// A comment", "MARKOV", "a Markov network"),
        ("a.xml", "0.2 0.8", "0.2", r":9: expected 2 numbers"),
        ("a.xml", 'TYPE="nature"', 'TYPE="decision"', r":7: .*an influence diagram"),
        ("a.xml", "]>", '<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]>', r":5: XML entities"),
        ("a.xml", "]>", '<!ENTITY a SYSTEM "beside.txt">]>', r":5: XML entities"),
        ("a.xdsl", '<cpt id="a"', '<cpt dynamic="plate" id="a"', r":3: .*a dynamic network"),
        ("a.xdsl", "noisymax", "noisyadder", r":6: .*'noisyadder'"),
        ("a.xdsl", "smile", "svg", r":2: this is XML for 'svg'"),
        ("a.net", "continuous node cost", "utility cost", r":4: .*an influence diagram"),
        ("a.net", "0.5 * harvest", "0.5 * rain", r":7: .*not linear"),
    ],
)
def test_a_fault_gets_its_file_line_and_cause(name, old, new, message, read):
    assert old in SAMPLES[name]
    with pytest.raises(TrackerError, match=f"{re.escape(name)}.*{message}"):
        read(name, SAMPLES[name].replace(old, new))


def test_sizes_are_refused_before_they_are_allocated(read, monkeypatch):
    names = [f"p{at}" for at in range(29)]
    declared = "".join(f"variable {name} {{ type discrete [3] {{a, b, c}}; }}" for name in ["x", *names])
    with pytest.raises(TrackerError, match="at most 30,000,000 entries"):
        read("a.bif", declared + f"probability (x | {' '.join(names)}) {{ default 1 0 0; }}")
    roots = "".join(f"  {name}: {{probs: 0.5}}\n" for name in names)
    with pytest.raises(TrackerError, match="at most 30,000,000 entries"):
        read("a.yaml", f"variables:\n{roots}  x: {{parents: [{', '.join(names)}], table: {{else: 0.5}}}}")
    monkeypatch.setattr(source, "MAX_BYTES", 2**20)
    for name in ("a.bif.gz", "a.yaml.gz"):
        with pytest.raises(TrackerError, match="at most 1 MiB"):
            read(name, gzip.compress(b" " * 2**21))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_a_damaged_file_loads_or_gets_a_message(name, read, rounds=120):
    rng = random.Random(0)
    pieces = re.findall(rb"[\w.]+|\s+|.", SAMPLES[name].encode())
    extras = [b"", b"-1", b"1e999", b"nan", b"\xff", b"\0", b"[]", b"{}", b"~", b'"', b"*x", b"9" * 5000]
    refused = 0
    for _ in range(rounds):
        damaged = pieces[: rng.randrange(1, len(pieces))] if rng.random() < 0.15 else pieces.copy()
        for _ in range(rng.randint(1, 2)):
            damaged[rng.randrange(len(damaged))] = rng.choice(rng.choice([pieces, extras]))
        try:
            read(name, b"".join(damaged))
        except TrackerError as error:
            assert name in str(error)
            refused += 1
    assert refused > rounds / 3
    with pytest.raises(TrackerError, match="gzip"):
        read(name + ".gz", gzip.compress(SAMPLES[name].encode())[:-20])
