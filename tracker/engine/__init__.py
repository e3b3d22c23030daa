"""Messages and time go in, events come out. Nothing here opens a socket or reads a clock."""

from tracker.engine.config import Config, load_config
from tracker.engine.core import Engine
from tracker.engine.messages import Event, Message

__all__ = ["Config", "Engine", "Event", "Message", "load_config"]
