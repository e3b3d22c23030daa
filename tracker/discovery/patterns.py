"""Finds the levels of topics that name a device, so that one route reads every device of a type."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from tracker.config.topics import is_publishable
from tracker.discovery.streams import Stream
from tracker.discovery.vocabulary import STATISTICS, is_filler, is_quantity, names_time, why_housekeeping

MOST_KINDS = 200
"""Of payload, that are compared with each other."""

_DEVICE = ("entity", "maker", "serial")
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items under each key, in their order."""
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def overlap(one: frozenset[Item] | set[Item], other: frozenset[Item] | set[Item]) -> float:
    """Jaccard's index."""
    return len(one & other) / len(one | other) if one or other else 1.0


def alike(streams: Iterable[Stream]) -> list[list[Stream]]:
    """Sets of streams that have at least half of their fields in common with the commonest among them."""
    kinds: list[list[Stream]] = []
    for same in sorted(grouped(streams, lambda it: it.signature).values(), key=len, reverse=True):
        near = (it for it in kinds[:MOST_KINDS] if overlap(it[0].signature, same[0].signature) >= 0.5)
        if kind := next(near, None):
            kind += same
        else:
            kinds.append(same)
    return kinds


def literal(topic: str) -> str:
    """A pattern for one topic. A level that no pattern can spell, such as one with braces, becomes `+`."""
    fit = (it if is_publishable(f"/{it}") and not {"{", "}"} & set(it) else "+" for it in topic.split("/"))
    return "/".join(fit)


def find_patterns(streams: Sequence[Stream]) -> None:
    """Sets each stream's `pattern`, `family` and `prefix`."""
    free = [stream for stream in streams if not _by_format(stream)]
    siblings = grouped({it.topic for it in free}, lambda topic: topic.rpartition("/")[0])
    numbered = {parent for parent, own in siblings.items() if _are_numbered(own)}
    quantity = {it: _quantity_level(it, numbered) if it.unnamed else None for it in free}

    def fixed(stream: Stream) -> tuple[str | None, ...]:
        """The levels, with None for each that could name a device."""
        levels = stream.topic.split("/")
        # A format with no topic of its own is usually sent on one that ends with the kind of message.
        known = stream.format.name in ("ros", "cgm", "patient")
        return tuple(
            level
            if n == quantity[stream] or (known and n == len(levels) - 1) or not _may_name_device(level, n)
            else None
            for n, level in enumerate(levels)
        )

    lone: list[Stream] = []
    named: dict[Stream, list[int]] = {}
    for group in grouped(free, lambda it: (it.format, it.each, fixed(it))).values():
        for kind in alike(group):
            columns = zip(*(it.topic.split("/") for it in kind), strict=True)
            if varying := [n for n, column in enumerate(columns) if len(set(column)) > 1]:
                named |= dict.fromkeys(kind, varying)
            else:
                lone += kind
    for group in grouped(lone, lambda it: (it.format, it.each, it.topic.partition("/")[2])).values():
        for kind in alike(
            it for it in group if quantity[it] != 0 and not is_quantity(it.topic.split("/")[0])
        ):
            if len({it.topic for it in kind}) > 1:
                named |= {it: [0] for it in kind}

    # A field that only one device has is named as its neighbours' are.
    starts = {_masked(it.topic, own)[: own[-1] + 1]: own for it, own in named.items()}
    shapes = {tuple(own) for own in starts.values()}
    roots = {it.topic.split("/")[0] for it, own in named.items() if own == [0]}
    for stream in free:
        levels = stream.topic.split("/")
        if stream not in named:
            open_ = [n for n, level in enumerate(fixed(stream)) if level is None]
            fits = (it for it in sorted(shapes) if it != (0,) and set(it) <= set(open_))
            adopted = next((it for it in fits if _masked(stream.topic, it)[: it[-1] + 1] in starts), None)
            if adopted or (levels[0] in roots and len(levels) > 1):
                named[stream] = list(adopted or [0])
            elif stream.ids or stream.label or "entity" in stream.format.route:
                # The ids in a hub's list may be only its own numbers for its probes.
                hubs = [n for n in open_ if n and stream.each and re.search(r"\d", levels[n])]
                named[stream], stream.ids = hubs[-1:], stream.ids or stream.label
            else:
                # A short number is likelier to be a channel than the device.
                ids = [
                    n for n in open_ if re.search(r"\d", levels[n]) and not re.fullmatch(r"\d\d?", levels[n])
                ]
                named[stream] = ids[-1:] or open_[-1:]
        _apply(stream, named[stream], quantity[stream])


def _masked(topic: str, positions: Sequence[int]) -> tuple[str, ...]:
    return tuple("+" if n in positions else level for n, level in enumerate(topic.split("/")))


def _may_name_device(level: str, position: int) -> bool:
    if is_filler(level) or level in STATISTICS:
        return False
    has_digit = bool(re.search(r"\d", level))
    if position == 0:
        return has_digit and not is_quantity(level)
    return not is_quantity(level) or bool(re.search(r"[-_ ]|\d$", level) and level not in ("co2", "pm25"))


def _are_numbered(topics: list[str]) -> bool:
    """Whether the last levels are like `tank1` and `tank2`, or serial numbers."""
    lasts = [topic.rpartition("/")[2] for topic in topics]
    if all(re.fullmatch(r"(?i)(?:0x)?(?=.*\d)[0-9a-f:-]{8,}", it) for it in lasts):
        return True
    stems = {re.sub(r"\d+$", "#", it) for it in lasts}
    return len(lasts) > 1 and len(stems) == 1 and stems != {"#"} and not is_quantity(lasts[0])


def _quantity_level(stream: Stream, numbered: set[str]) -> int:
    levels = stream.topic.split("/")
    telling = [n for n, level in enumerate(levels) if not is_filler(level)]
    if why_housekeeping((levels[-1],)) or names_time(levels[-1]) or levels[-1] in STATISTICS:
        return len(levels) - 1
    if stream.topic.rpartition("/")[0] in numbered:
        before = telling[:-1] or [0]
        return next((n for n in reversed(before) if is_quantity(levels[n])), before[-1])
    if quantities := [n for n in telling if is_quantity(levels[n])]:
        # In `power/meter1/import`, the last level still says what is measured.
        if quantities[-1] >= telling[-1] - 1 and (quantities[-1] or len(levels) == 2):
            return quantities[-1]
    elif (
        telling
        and telling[-1] < len(levels) - 1
        and (len(telling) < 3 or re.search(r"\d", levels[telling[-1]]))
    ):
        return len(levels) - 1  # As in `pumps/p1/state`.
    return telling[-1] if telling else len(levels) - 1


def _apply(stream: Stream, positions: list[int], quantity: int | None) -> None:
    levels = literal(stream.topic).split("/")
    positions = sorted({*positions, *(n for n, level in enumerate(levels) if level == "+" and n != quantity)})
    positions = [n for n in positions if stream.topic.split("/")[n]]
    for count, position in enumerate(positions, 1):
        levels[position] = "{entity}" if len(positions) == 1 else f"{{id{count}}}"
    stream.pattern = "/".join(levels)
    end = positions[-1] + 1 if positions else max(1, len(levels) - 1 if quantity is None else quantity)
    stream.family = "/".join("+" if n == quantity else level for n, level in enumerate(levels[:end]))
    if quantity is not None:
        own = stream.topic.split("/")
        stream.prefix = tuple(it for n, it in enumerate(own) if n == quantity or n >= end)


def _by_format(stream: Stream) -> bool:
    match = re.fullmatch(stream.format.topic, stream.topic) if stream.format.topic else None
    groups = {name: text for name, text in match.groupdict().items() if text} if match else {}
    if not match or not (names := [name for name in _DEVICE if name in groups]):
        return False
    start, end = match.start(names[0]), match.end(names[-1])
    # Zigbee2MQTT's names may have slashes at any time.
    deep = "/" in groups[names[0]] or stream.format.name == "zigbee"
    middle = "{entity" + "..." * deep + "}" if len(names) == 1 else "{id1}/{id2}"
    stream.family = literal(stream.topic[:start]) + middle
    stream.pattern = stream.family + literal(stream.topic[end:])
    stream.prefix = tuple(groups["field"].split("/")) if "field" in groups else ()
    return True
