"""The base class and the duration type that the models of our custom resources share."""

import re
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}

Duration = Annotated[str, Field(pattern=r"^([0-9]{1,6}[hms]){1,3}$")]


class Model(BaseModel):
    """A model whose JSON is in camelCase.

    An unknown field is an error, since it is usually a typo.
    """

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, extra="forbid"
    )


def seconds(duration: Duration) -> int:
    """Returns the length of a duration such as `1h30m`."""
    parts = re.findall(r"(\d+)([hms])", duration)
    return sum(int(count) * _UNIT_SECONDS[unit] for count, unit in parts)
