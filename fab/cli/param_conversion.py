"""Convert valid arguments without pydantic, whose import would double a command's run time.

typer has no public switch for this, so pyproject.toml allows only the tested typer release.
"""

from collections.abc import Callable
from contextlib import suppress
from enum import EnumType
from pathlib import Path
from typing import Any

from typer._coercion import TypeDescriptor, build_runtime_param


class PlainParams:
    """A mixin for commands and groups: fast parameter conversion, and no Python types in help."""

    def get_params(self, ctx: Any) -> Any:
        """Return the parameters, each with its converter replaced by a `_FastConverter`."""
        params = super().get_params(ctx)  # type: ignore[misc]
        for param in params:
            descriptor = param.type_descriptor
            param._runtime_param = _FastConverter(descriptor)
            if param.param_type_name == "argument" and not descriptor.is_choice:
                param.display_type_rich = lambda ctx: None
            elif descriptor.is_variadic:
                param.metavar = param.metavar or "<str>"
        return params


class _FastConverter:
    """A converter for simple types. It delegates other types and invalid values to typer."""

    def __init__(self, descriptor: TypeDescriptor) -> None:
        self.descriptor = descriptor

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return None
        item_type = self.descriptor.item_type
        if item_type in (str, int, float, Path) or isinstance(item_type, EnumType):
            with suppress(ValueError):
                if self.descriptor.is_variadic:
                    return [_convert_in_range(param, item_type, raw_value) for raw_value in value]
                return _convert_in_range(param, item_type, value)
        return build_runtime_param(self.descriptor).coerce(value, param, ctx)


def _convert_in_range(param: Any, item_type: Callable[[Any], Any], raw_value: Any) -> Any:
    value = item_type(raw_value)
    if (param.min is None or value >= param.min) and (param.max is None or value <= param.max):
        return value
    raise ValueError(raw_value)
