"""Fills a page's `<!-- generated: NAME -->` lines from the source."""

import re

from docs._generate.commands import commands
from docs._generate.events import events
from docs._generate.metrics import alerts, metrics
from docs._generate.python_api import python_api
from docs._generate.settings import config, mqtt_commands

GENERATORS = {
    each.__name__: each for each in (alerts, commands, config, events, metrics, mqtt_commands, python_api)
}
MARKER = re.compile(r"^<!-- generated: (\w+) -->$", re.MULTILINE)


def filled(markdown: str) -> str:
    """The page as the site shows it."""
    return MARKER.sub(lambda marker: "\n\n".join(GENERATORS[marker[1]]()), markdown)
