"""Settings that every input has, whatever its model's family."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from tracker.base.documents import Duration, PositiveDuration, Section, listed
from tracker.base.units import Unit
from tracker.errors import Invalid

Kind = Literal["sample", "held", "event", "control"]


def _period(value: object, parse: ValidatorFunctionWrapHandler) -> object:
    return math.inf if value in ("irregular", math.inf) else parse(value)


class InputConfig(Section):
    """How an input's readings count as evidence."""

    kind: Kind = "sample"
    """A `sample` counts each time, a `held` value until it is replaced or expires, and an `event` once for
    each change. A `control` drives the dynamics and is no evidence."""
    expires: PositiveDuration | None = None
    """How long a held value or a control stays in force without being repeated; for ever by default."""
    lateness: Duration = 0.0
    """How late a reading may come, where that is longer than the model's rewind window."""
    source: str | None = Field(default=None, alias="from")
    """Takes the readings from another model's posteriors for the same entity: `MODEL.VARIABLE`,
    `MODEL.VARIABLE.STATE`, `MODEL.VARIABLE.sd` or `MODEL.EVENT`."""
    # These change no belief, so they are no part of the model's version.
    every: Annotated[
        PositiveDuration | None,
        WrapValidator(_period, json_schema_input_type=PositiveDuration | Literal["irregular"] | None),
    ] = Field(default=None, exclude=True)
    """How often it reports, or `irregular` if it may stop at any time. By default this is learnt."""
    rests_at: Annotated[
        list[float] | Literal["any"],
        BeforeValidator(
            lambda value: value if value == "any" else listed(value),
            json_schema_input_type=float | list[float] | Literal["any"],
        ),
    ] = Field(default_factory=list, exclude=True)
    """Values at which it may stay without being called stuck; `any` turns that test off."""
    stuck_after: Duration = Field(default=0.0, exclude=True)
    """How long it may stay at any one value before it can be called stuck."""
    usual: tuple[float, float] | Literal["any"] | None = Field(default=None, exclude=True)
    """The least and the most that it reads when sound, or `any`. No leap within them is off scale."""
    # These say how a reading is put into the model's terms, as a route does, so neither are they.
    unit: Unit | None = Field(default=None, exclude=True)
    """The unit of the model's numbers for it, and of a plain reading. One in another unit is converted, or
    refused."""
    molar_mass: float | None = Field(default=None, gt=0, exclude=True)
    """In g/mol, to convert between a molar `unit` and one of mass, such as mmol/L and mg/dL."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.expires is not None and self.kind not in ("held", "control"):
            raise Invalid(f"only held and control inputs expire, and this one is {self.kind}", "expires")
        if isinstance(self.usual, tuple) and self.usual[0] >= self.usual[1]:
            raise Invalid("give the least and then the most", "usual")
        if self.molar_mass and not self.unit:
            raise Invalid("give the input's 'unit' too", "molar_mass")
        return self
