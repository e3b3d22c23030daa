"""The manual's links lead somewhere, and its reference describes all that the product has."""

import re
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest

from docs._generate.markup import Undescribed, table
from docs._generate.python_api import PUBLIC
from docs._generate.settings import Sections
from tests.conftest import ROOT
from tests.docs.pages import PAGES, anchors, blocks, links, name, shown
from tracker.base.documents import Section
from tracker.base.scenarios import scenario_names
from tracker.base.times import parse_duration
from tracker.cli import build_command
from tracker.config.limits import Limits
from tracker.config.topics import Topics
from tracker.engine import Config
from tracker.engine.ingest.commands import Command
from tracker.engine.messages import Cause
from tracker.estimators import FAMILIES, InputConfig, ModelConfig
from tracker.schemas import SCHEMAS, json_schema

DOCS = ROOT / "docs"


def reference(page):
    return shown(DOCS / "reference" / f"{page}.md")


def rows(text):
    """The cells of each table row that starts with code and ends with some words."""
    return [line.split(" | ") for line in re.findall(r"^\| (`.+ \| \S.*) \|$", text, re.MULTILINE)]


def section(text, heading):
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)[1]


def subclasses(base):
    return {each for child in base.__subclasses__() for each in (child, *subclasses(child))}


def field_names(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from field_names(part)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_relative_links_and_anchors_exist(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        target = (page.parent / unquote(url.path)).resolve() if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            broken.append(link)
    assert not broken


def test_the_site_lists_every_page():
    listed = re.findall(r"(\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")} == set(listed)


def test_a_choice_is_offered_of_every_family_and_scenario():
    text = (DOCS / "start/choosing.md").read_text()
    assert {word for word in (*FAMILIES, *scenario_names()) if f"`{word}`" not in text} == set()


def test_every_key_of_every_section_is_described():
    described = {row[0].strip("`") for row in rows(reference("config") + reference("messages"))}
    ours = [model for model in subclasses(Section) if model.__module__.startswith("tracker.")]
    keys = {field.alias or key for model in ours for key, field in model.model_fields.items()}
    assert len(keys) > 200
    assert keys - described == set(Command.model_fields)


def test_every_family_has_a_section():
    assert re.findall(r"^## Family `(\w+)`", reference("config"), re.MULTILINE) == list(FAMILIES)


@pytest.mark.parametrize(
    ("heading", "settings"),
    [("`limits`", Limits()), ("Every model", ModelConfig(family="")), ("Every input", InputConfig())],
)
def test_the_numeric_defaults_are_the_real_ones(heading, settings):
    defaults = {row[0].strip("`"): row[2].strip("`") for row in rows(section(reference("config"), heading))}
    numbers = {key: value for key, value in settings if type(value) in (int, float)}
    assert numbers.keys() == {key for key, text in defaults.items() if text[:1].isdigit()}
    for key, value in numbers.items():
        number, _, unit = defaults[key].partition(" ")
        assert parse_duration(number) * {"": 1, "MiB": 2**20, "GiB": 2**30}[unit] == value, key


def test_the_default_seed_is_the_real_one():
    shown = {row[2].strip("`") for row in rows(reference("config")) if row[0] == "`seed`"}
    assert shown == {str(Config.model_fields["seed"].default)}


def test_the_topics_and_commands_are_the_real_ones():
    topics = {row[0].strip("`"): row[2].strip("`") for row in rows(section(reference("config"), "`topics`"))}
    assert topics == Topics().model_dump()
    commands = {command.__name__.lower() for command in Command.__subclasses__()}
    assert set(re.findall(r'"command": "(\w+)"', reference("messages"))) == commands


def test_every_field_of_every_event_is_described():
    text = reference("events")
    described = {re.search(r'("[^"]*"|\w+)`$', row[0])[1].strip('"') for row in rows(text)}
    fields = {field for event in SCHEMAS.keys() - {"config"} for field in field_names(json_schema(event))}
    assert len(fields) > 100
    assert fields - described == set()
    assert [cause for cause in get_args(Cause) if f"`{cause}`" not in text] == []
    kinds = {kind["properties"]["kind"]["const"] for kind in json_schema("alarm")["anyOf"]}
    assert [kind for kind in kinds if f"`{kind}`" not in text] == []


@pytest.mark.parametrize("command", build_command().commands.values(), ids=lambda command: command.name)
def test_every_option_is_described(command):
    described = rows(section(reference("commands"), f"`tracker {command.name}`"))
    assert len(described) == len(command.params)
    flags = {flag for option in command.params for flag in option.opts if flag.startswith("-")}
    assert flags <= {flag for row in described for flag in re.findall(r"-[\w-]+", row[0])}


def test_the_python_reference_has_what_the_examples_import():
    listed = {each for modules in PUBLIC.values() for names in modules.values() for each in names.split()}
    code = "".join(block.text for page in PAGES for block in blocks(page))
    imported = re.findall(r"from tracker[\w.]* import (.+)", code)
    assert {each for names in imported for each in re.findall(r"\w+", names)} - listed == set()


def test_a_key_without_a_description_stops_the_build():
    with pytest.raises(Undescribed, match="size has no description"):
        list(Sections({}).write("Box", {"size": {"type": "number", "needed": True}}))


def test_a_cell_cannot_break_its_table():
    assert table(["A"], [["`a | b` or <c> | *"]]).endswith(r"| `a | b` or &lt;c> \| \* |")


def test_every_metric_that_a_dashboard_or_an_alert_uses_is_described():
    described = {row[0].strip("`") for row in rows(reference("metrics"))}
    files = [*ROOT.glob("deploy/grafana/dashboards/*.json"), ROOT / "deploy/prometheus/alerts.yml"]
    used = {name for file in files for name in re.findall(r"\btracker_\w*[a-z]\b", file.read_text())}
    assert "tracker_cluster_backlog" in used
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in used} - described == set()
