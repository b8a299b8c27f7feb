"""Errors for a value of the wrong type in a YAML file that is validated without pydantic."""

from collections.abc import Sequence

from supervisor.errors import BadFileError
from supervisor.storage import yaml

TYPE_DESCRIPTIONS: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "`key: value` lines",
}


def create_type_error(
    source: object,
    text: str,
    key_path: Sequence[str | int],
    expected: str,
    remedy: str = "correct that line",
) -> BadFileError:
    """Create the error for the value at `key_path` in `text`, the YAML content of `source`.

    `expected` describes the valid values, usually with an entry of `TYPE_DESCRIPTIONS`.
    """
    keys = [str(key) for key in key_path]
    message = f"`{'.'.join(keys)}` should be {expected}; {remedy}"
    return BadFileError(source, message, yaml.find_key_line(text, keys))
