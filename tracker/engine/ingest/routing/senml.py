"""Resolves a SenML pack into records that stand alone (RFC 8428, sections 4.1 to 4.6)."""

from typing import Any

from tracker.errors import excerpt
from tracker.values import Number

_RELATIVE_BELOW = 2**28
_VERSION = 10
_LONGEST_BASE = 512
_NUMBER = Number()


def resolve(pack: list[Any], at: float | None, retained: bool) -> list[dict[str, Any]]:
    """Each record has `base` and `n` (its full name, split at the last / or :), `u`, `t` and `v`.

    The value also stands under the name `n`, so that a path can simply name it.
    """
    bases: dict[str, Any] = {}
    records = []
    for record in pack:
        if not isinstance(record, dict):
            raise ValueError(f"a SenML record is an object, and not {excerpt(record)}")
        for key in record:
            if key.endswith("_"):
                raise ValueError(f"the SenML field {excerpt(key)} must be understood, and is not")
        for key in ("bn", "bt", "bu", "bv", "bs", "bver"):
            if key in record:
                if len(str(record[key])) > _LONGEST_BASE:  # Every later record reads it again.
                    raise ValueError(f"the SenML field {key} may have at most {_LONGEST_BASE} characters")
                bases[key] = record[key]
        if (_NUMBER(bases.get("bver")) or 0) > _VERSION:
            raise ValueError(f"SenML versions above {_VERSION} are not understood")
        kinds = [key for key in ("v", "vb", "vs", "vd") if key in record] or [*record.keys() & {"s"}]
        if len(kinds) > 1:
            raise ValueError(f"a SenML record has one value, and this one has {' and '.join(kinds)}")
        if not kinds:
            continue
        value = record[kinds[0]]
        if kinds[0] in ("v", "s") and (value := _NUMBER(value)) is not None:
            value += _NUMBER(bases.get("b" + kinds[0])) or 0.0

        ts = (_NUMBER(bases.get("bt")) or 0.0) + (_NUMBER(record.get("t")) or 0.0)
        time: float | None = ts
        if ts < _RELATIVE_BELOW:
            # Nothing tells when a retained pack was sent, so only its present values are of use.
            if ts and retained:
                continue
            if ts and at is None:
                raise ValueError("a relative SenML time needs the message's arrival time")
            time = None if at is None or retained else at + ts

        start, end = bases.get("bn", ""), record.get("n", "")
        if not isinstance(start, str) or not isinstance(end, str) or not 0 < len(start) + len(end) <= 512:
            raise ValueError("a SenML name, bn and n together, is text of 1 to 512 characters")
        full = start + end
        cut = max(full.rfind("/"), full.rfind(":"))
        name, unit = full[cut + 1 :], record.get("u", bases.get("bu"))
        records.append(
            {name: value, "base": full[: max(cut, 0)], "n": name, "u": unit, "t": time, "v": value}
        )
    return records
