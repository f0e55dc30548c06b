"""What a corruption is, and the table of those that exist."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from torch import Tensor

from robustcheck.errors import RobustcheckError, invalid, listing, unknown

# Rules for parameters, which a corruption states in its signature.
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1000)]
Positive = Annotated[float, Field(gt=0, le=1000)]
Steps = Annotated[int, Field(ge=1, le=100)]


@dataclass(frozen=True)
class Corruption:
    name: str
    group: str
    version: int
    function: Callable[..., Tensor]
    rules: type[BaseModel]
    is_random: bool
    # A user's corruption brings its own. A built-in one's are in the suites.
    severities: tuple[object, ...] = ()
    written: Callable[..., Any] | None = None  # a user's function, without its guard

    @property
    def is_built_in(self) -> bool:
        return self.written is None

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
            # Defaults stay out, so that a parameter added later changes no key and no pixel.
            checked = self.rules.model_validate(plain).model_dump(exclude_defaults=True)
            json.dumps(checked, allow_nan=False)
        except ValidationError as error:
            raise invalid(self.name, error) from None
        except TypeError, ValueError:
            raise RobustcheckError(
                f"The parameters of {self.name} must be finite numbers, text or lists of them, got {plain!r}."
            ) from None
        return checked


CORRUPTIONS: dict[str, Corruption] = {}


def corruption[Function: Callable[..., Tensor]](
    group: str, version: int = 1
) -> Callable[[Function], Function]:
    """Register `function(images, [random,] **parameters)`. Raise `version` whenever its pixels change."""

    def register(function: Function) -> Function:
        CORRUPTIONS[function.__name__] = describe(function, function.__name__, group, version, lazily=True)
        return function

    return register


def describe(
    function: Callable[..., Any], name: str, group: str, version: int, lazily: bool = False
) -> Corruption:
    """Read a corruption's parameters, their rules and their defaults from its signature.

    Rules built `lazily` shorten the import. They can hold on to their first caller, so Ray cannot send them.
    """
    arguments = dict(list(inspect.signature(function, eval_str=True).parameters.items())[1:])
    fields: dict[str, Any] = {
        key: (
            Any if argument.annotation is argument.empty else argument.annotation,
            ... if argument.default is argument.empty else argument.default,
        )
        for key, argument in arguments.items()
        if key not in ("random", "seed")
        and argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    }
    config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=lazily)
    rules = create_model(name, __config__=config, **fields)
    return Corruption(name, group, version, function, rules, is_random="random" in arguments)


def find_corruption(name: object) -> Corruption:
    if not isinstance(name, str) or name not in CORRUPTIONS:
        raise unknown("corruption", name, CORRUPTIONS)
    return CORRUPTIONS[name]
