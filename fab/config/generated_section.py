"""The three parts of a config file: user text, the generated section, and parked keys.

The section delimiters and the header of a parked key match fab-kit's, so each tool recognizes what
the other wrote.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fab.config.schema import SCHEMA_ROOT
from supervisor.errors import BadFileError
from supervisor.storage import yaml

_BEGIN = "# >>> fab reference"
_END = "# <<< end fab reference"
_RULE_WIDTH = 76
_COMMENT_PREFIX = "#   "
_PARKED_BY = "(parked by fab config upgrade"
_PARKED = rf"(?m)^(# removed in .*{re.escape(_PARKED_BY)}.*\n)((?:#(?:   .*| *)\n)*)"


class ConfigSections(NamedTuple):
    """The parts of a file. `user_text` is all text that is neither generated nor parked."""

    user_text: str
    generated_text: str
    parked: list[str]


class ParkedKey(NamedTuple):
    """A registry key that fab-kit parked as unknown. `text` is its uncommented YAML."""

    key: str
    text: str
    line_number: int


def split_sections(text: str) -> ConfigSections:
    """Split `text`. An uncommented line inside the generated section counts as user text."""
    text = _ensure_final_newline(text)
    parked = [match[0] for match in re.finditer(_PARKED, text)]
    lines = re.findall(r".*\n", re.sub(_PARKED, "", text))
    pieces: list[list[str]] = [[]]
    generated_lines = []
    last_end = max((index for index, line in enumerate(lines) if line.startswith(_END)), default=-1)
    is_inside = False
    for index, line in enumerate(lines):
        if line.startswith((_BEGIN, _END)):
            is_inside = line.startswith(_BEGIN) and index < last_end
            pieces.append([])
            generated_lines.append(line)
        elif is_inside and line.startswith("#"):
            generated_lines.append(line)
        else:
            pieces[-1].append(line)
    user_parts = ("".join(piece).rstrip("\n") for piece in pieces)
    user_text = "".join(_ensure_final_newline(piece) for piece in user_parts if piece.strip())
    return ConfigSections(user_text, "".join(generated_lines), parked)


def render_generated_section(reference: Sequence[str], version: str) -> str:
    """Return the `reference` comment lines between delimiters that name the kit `version`."""
    begin, end = f"{_BEGIN} (kit {version}) >>> ", f"{_END} <<< "
    return "\n".join((begin.ljust(_RULE_WIDTH, "-"), *reference, end.ljust(_RULE_WIDTH, "-")))


def get_section_version(generated_text: str) -> str | None:
    """Return the kit version that the delimiter of `generated_text` names, if any."""
    match = re.match(rf"{_BEGIN} \(kit (\S+)\)", generated_text)
    return match[1] if match else None


def join_sections(user_text: str, generated_text: str, parked: Sequence[str]) -> str:
    """Join the non-empty parts of a file with blank lines."""
    return "\n".join(
        part.strip("\n") + "\n" for part in (user_text, generated_text, *parked) if part.strip()
    )


def format_parked_key(text: str) -> str:
    """Return `text`, the YAML of one key, as a parked comment block."""
    header = f"# removed in an earlier release {_PARKED_BY} — delete when done):\n"
    return header + re.sub(r"(?m)^(?=.*\n)", _COMMENT_PREFIX, text)


def find_known_parked_keys(text: str) -> list[ParkedKey]:
    """Return the parked keys that the registry defines, oldest first."""
    if _PARKED_BY not in text:
        return []
    parked_keys = []
    for match in re.finditer(_PARKED, _ensure_final_newline(text)):
        body = re.sub(r"(?m)^# {0,3}", "", match[2])
        try:
            keys = list(yaml.load_mapping(body, ""))
        except BadFileError:
            continue
        if len(keys) == 1 and SCHEMA_ROOT.get_child(keys[0]):
            parked_keys.append(ParkedKey(keys[0], body, text.count("\n", 0, match.start()) + 2))
    return parked_keys


def _ensure_final_newline(text: str) -> str:
    return text if text.endswith("\n") or not text else text + "\n"
