from urllib.parse import unquote

import pytest

from tests.engine.rig import cause, make, send
from tracker.engine import Message


@pytest.mark.parametrize("name", ["a/b", "a%2Fb", "+", "#", "bed 7", "é", "<script>", "$x", "a\0", "{x}"])
def test_any_entity_id_gets_one_valid_topic_level(name):
    (event,) = send(make(), {"s": "hi"}, entity=name)
    _, _, level, _ = event.topic.split("/")
    assert unquote(level) == event.payload["entity"] == name
    assert not set(level) & set("+#\0")


@pytest.mark.parametrize("name", ["", "x" * 257])
def test_an_empty_or_overlong_id_is_refused(name):
    assert cause(send(make(), {"s": "hi"}, entity=name)) == "limit"


def test_foreign_topics_and_empty_payloads_are_ignored():
    engine = make()
    assert engine.handle(Message("sensors/other/e", b"{")) == send(engine, b"") == []
    assert engine.unrouted == 1
