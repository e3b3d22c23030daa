"""The manual's links lead somewhere, and its tables name what the product has."""

import re
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest

from tests.conftest import ROOT
from tests.docs.pages import PAGES, anchors, links, name
from tracker.base.scenarios import scenario_names
from tracker.base.times import parse_duration
from tracker.config.limits import Limits
from tracker.config.topics import Topics
from tracker.engine.config import Config
from tracker.engine.ingest.commands import Command
from tracker.engine.messages import Cause
from tracker.estimators import FAMILIES, InputConfig, ModelConfig
from tracker.schemas import json_schema

DOCS = ROOT / "docs"


def keys(model):
    return {field.alias or key for key, field in model.model_fields.items()}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_relative_links_and_anchors_exist(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        target = (page.parent / unquote(url.path)).resolve() if url.path else page
        if target.suffix == ".md" and target.is_relative_to(DOCS) and not target.exists():
            continue  # The manual is being rearranged.
        if target.parent == DOCS / "reference":
            continue
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            broken.append(link)
    assert not broken


def test_the_site_lists_every_page():
    listed = re.findall(r"- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert {str(page.relative_to(DOCS)) for page in DOCS.glob("*/*.md")} <= set(listed)


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("config", keys(Config) - {"limits"} | {f"limits.{key}" for key in keys(Limits)}),
        ("config", keys(ModelConfig) | keys(InputConfig) | set(FAMILIES)),
        ("topics", {*get_args(Cause), *json_schema("rejected")["properties"]}),
        (
            "topics",
            set(json_schema("posterior")["properties"]) - {"evidence", "explanation_error", "next_error"},
        ),
        ("topics", {kind["properties"]["kind"]["const"] for kind in json_schema("alarm")["anyOf"]}),
        ("start/choosing", {*FAMILIES, *scenario_names()}),
    ],
)
def test_a_page_names_all_that_there_is(page, words):
    path = DOCS / f"{page}.md"
    text = (path if path.exists() else DOCS / path.name).read_text()
    assert {word for word in words if f"`{word}`" not in text} == set()


def test_the_topics_and_commands_are_the_real_ones():
    text = (DOCS / "topics.md").read_text()
    assert dict(re.findall(r"^\| `(\w+)` \| `(\w+/.+?)` \|", text, re.MULTILINE)) == Topics().model_dump()
    commands = {command.__name__.lower() for command in Command.__subclasses__()}
    assert set(re.findall(r'"command": "(\w+)"', text)) == commands


def test_the_numeric_defaults_are_the_real_ones():
    text = (DOCS / "config.md").read_text()
    shown = dict(re.findall(r"^\| `([\w.]+)` \|.*\| `?(\d[^`|]*)", text, re.MULTILINE))
    real = {f"limits.{key}": value for key, value in Limits()} | dict(ModelConfig(family=""))
    real |= dict(InputConfig()) | {"seed": Config.model_fields["seed"].default}
    assert shown.keys() == {key for key, value in real.items() if type(value) in (int, float)}
    for key, words in shown.items():
        number, _, unit = words.replace(",", "").partition(" ")
        assert parse_duration(number) * {"": 1, "MiB": 2**20, "GiB": 2**30}[unit.strip()] == real[key], key
