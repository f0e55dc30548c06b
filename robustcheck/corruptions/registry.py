"""What a corruption is, and the table of those that exist."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from torch import Tensor

from robustcheck.errors import RobustcheckError, invalid, listing, unknown

# Rules for parameters, which a corruption states in its signature.
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1000)]

Function = TypeVar("Function", bound=Callable[..., Tensor])


@dataclass(frozen=True)
class Corruption:
    name: str
    group: str
    version: int
    function: Callable[..., Tensor]
    rules: type[BaseModel]
    is_random: bool

    def parameters(self, value: object) -> dict[str, Any]:
        """Check one strength: a mapping, a tuple in the signature's order, or a lone value."""
        names = list(self.rules.model_fields)
        if not isinstance(value, Mapping):
            values = value if isinstance(value, tuple | list) else [value]
            if len(values) > len(names):
                raise RobustcheckError(f"{self.name} takes {listing(names) or 'nothing'}, got {value!r}.")
            value = dict(zip(names, values, strict=False))
        for name in value:
            if name not in names:
                raise unknown(f"{self.name} parameter", name, names)
        plain = {name: item.item() if isinstance(item, np.generic) else item for name, item in value.items()}
        try:
            return self.rules.model_validate(plain).model_dump()
        except ValidationError as error:
            raise invalid(self.name, error) from None


CORRUPTIONS: dict[str, Corruption] = {}


def corruption(group: str, version: int = 1) -> Callable[[Function], Function]:
    """Register `function(images, [random,] **parameters)`. Raise `version` whenever its pixels change."""

    def register(function: Function) -> Function:
        arguments = dict(list(inspect.signature(function).parameters.items())[1:])
        is_random = arguments.pop("random", None) is not None
        fields: dict[str, Any] = {name: (argument.annotation, ...) for name, argument in arguments.items()}
        config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)
        name = function.__name__
        rules = create_model(name, __config__=config, **fields)
        CORRUPTIONS[name] = Corruption(name, group, version, function, rules, is_random)
        return function

    return register


def find_corruption(name: object) -> Corruption:
    if not isinstance(name, str) or name not in CORRUPTIONS:
        raise unknown("corruption", name, CORRUPTIONS)
    return CORRUPTIONS[name]
