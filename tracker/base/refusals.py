"""Counts what a run over a file took and refused, and fails the run that refused most of it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tracker.errors import TrackerError

SHOWN_CAUSES = 3
LONGEST_EXAMPLE = 400


@dataclass
class Refusals:
    """Of one kind of thing, such as "readings"."""

    what: str
    taken: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    excused: int = 0
    """Refusals that are told of, but are no sign that the run went wrong."""

    def refuse(self, cause: str, example: object, count: int = 1) -> None:
        self.causes[cause] += count
        if cause not in self.examples:
            self.examples[cause] = str(example)[:LONGEST_EXAMPLE]

    @property
    def failed(self) -> bool:
        return self.causes.total() - self.excused > self.taken

    def describe(self) -> list[str]:
        """How many were refused, and the commonest causes with the first example of each."""
        if not (refused := self.causes.total()):
            return []
        causes = [
            f"  {count:,} {cause}, such as: {self.examples[cause]}"
            for cause, count in self.causes.most_common(SHOWN_CAUSES)
        ]
        return ["\n".join([f"{refused:,} of {refused + self.taken:,} {self.what} were refused:", *causes])]


def judge(source: object, tallies: Iterable[Refusals], notes: list[str], failure: str = "") -> list[str]:
    """The warnings for a run. If it has a `failure`, or refused most of anything, they end its error."""
    ordered = sorted(tallies, key=lambda tally: not tally.failed)
    lines = [*(line for tally in ordered for line in tally.describe()), *notes]
    if failure:
        raise TrackerError("\n".join([f"{source} {failure}", *lines]))
    if ordered and ordered[0].failed:
        raise TrackerError(f"{source}: " + "\n".join(lines))
    return [f"warning: {line}" for line in lines]
