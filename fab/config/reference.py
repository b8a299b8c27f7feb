"""The registry as commented YAML, for `fab config explain` and the generated section. No I/O."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from textwrap import wrap
from typing import Any

from fab.config.field import ConfigField, ValueKind
from fab.config.locations import AGENT_KEYS, AGENTS_FILE_NAME
from fab.config.nested_dict import NestedDict, build_nested, get_nested, merge_nested
from fab.config.registry import FIELDS, TOP_LEVEL_FIELDS
from fab.config.schema import resolve_key
from supervisor.storage import yaml

_WIDTH = 98
_PRECEDENCE = "Highest first: FAB_* variables, the system file, fab/project/config.yaml, defaults."
_AGENTS_NOTE = (
    f"The agent settings ({', '.join(AGENT_KEYS)}) go in {AGENTS_FILE_NAME}, beside this file."
)
_USAGE = (
    "What you have not set, with its default or an example. `fab config upgrade` rewrites these "
    "comments. To set a key, copy it above the first anchor and remove the leading `# `."
)
_SYSTEM_HEADER = f"Your own preferences, for every repository on this machine. {_PRECEDENCE}"


def list_section_fields(key: str | None) -> list[ConfigField]:
    """Return the top-level fields of the section that contains `key`, or all if it is None."""
    section = None if key is None else resolve_key(key)[0][0]
    return [field for field in TOP_LEVEL_FIELDS if section in (None, field.path[0])]


def list_subfields(parent: ConfigField) -> list[ConfigField]:
    """Return the fields that describe the entries of the map `parent`."""
    return [field for field in FIELDS if field.key.startswith(parent.key + ".<")]


def serialize_field(field: ConfigField, default: Any) -> dict[str, Any]:
    """Return the object that `fab config explain --json` prints for `field`."""
    return {
        "key": field.key,
        "default": default,
        "description": f"{field.description} {field.details}".strip(),
        "scope": field.scope,
        "advertise": field.is_advertised,
    } | ({"renamed_from": field.renamed_from} if field.renamed_from else {})


def describe_accepted_values(field: ConfigField) -> str:
    """Return the choices of `field`, or else the description of its type."""
    return " or ".join(field.choices) or field.kind


def render_reference(key: str | None) -> str:
    """Return a commented config file for the section of `key`, or for all if it is None.

    Defaults and baseline keys are uncommented; the other keys are comments.
    """
    blocks = [
        "\n".join(_render_explanation(fields))
        for fields in _group_by_section(list_section_fields(key))
    ]
    if key is None:
        scopes = "Only [both] keys can be set outside the project's file."
        blocks.insert(
            0, "\n".join(_wrap_comment(f"Every configuration key. {_PRECEDENCE} {scopes}"))
        )
    return "\n\n".join(blocks) + "\n"


def render_reference_lines(values: NestedDict, *, system: bool, omit_agent_keys: bool) -> list[str]:
    """Return the generated section's lines for a file that sets `values`.

    `system` is True for the per-user file.
    """
    if system:
        fields = [
            field
            for field in TOP_LEVEL_FIELDS
            if field.allows_system_scope and get_nested(values, *field.path) is None
        ]
    else:
        fields = [
            field
            for field in TOP_LEVEL_FIELDS
            if field.is_advertised and field.path[0] not in values
        ]
    lines = _wrap_comment(f"{_SYSTEM_HEADER} {_USAGE}" if system else _USAGE)
    if omit_agent_keys:
        fields = [field for field in fields if field.path[0] not in AGENT_KEYS]
        lines += _wrap_comment(_AGENTS_NOTE)
    for section in _group_by_section(fields):
        lines.append("#")
        for field in section:
            lines += _wrap_comment(f"{field.key} — {field.description} [{field.scope}]", "#   ")
        if settable := [
            subfield
            for field in section
            if field.allows_system_scope
            for subfield in list_subfields(field) or [field]
        ]:
            lines.append(
                f"# Settable machine-wide: fab config set --system {settable[0].key} <value>"
            )
        lines.append(f"# Full prose: fab config explain {section[0].key}")
        lines += [f"# {line}" for line in _render_sample(section)]
    return lines


def is_own_section(generated_text: str) -> bool:
    """Return True if fab, and not fab-kit, wrote the generated section `generated_text`."""
    return _USAGE.partition(",")[0] in " ".join(generated_text.replace("#", "").split())


def _render_explanation(fields: Sequence[ConfigField]) -> Iterator[str]:
    for field in fields:
        kind = "" if field.kind is ValueKind.MAP else f" ({describe_accepted_values(field)})"
        scope = (
            f"[both; ${field.environment_variable}]" if field.allows_system_scope else "[project]"
        )
        yield from _wrap_comment(
            f"{field.key}{kind} — {field.description} {field.details} {scope}", "#   "
        )
        for subfield in list_subfields(field):
            name = subfield.key.removeprefix(field.key + ".")
            yield from _wrap_comment(
                f"{name} ({describe_accepted_values(subfield)}) — {subfield.description}",
                "#     ",
                "#   ",
            )
    uncommented = [field for field in fields if field.is_baseline or field.default is not None]
    yield from _render_sample(uncommented)
    examples = _render_sample([field for field in fields if field not in uncommented])
    yield from (
        (f"  # {line[2:]}" for line in examples[1:])
        if uncommented
        else map("# {}".format, examples)
    )


def _render_sample(fields: Sequence[ConfigField]) -> list[str]:
    values = [
        build_nested(field.path, field.example if field.default is None else field.default)
        for field in fields
    ]
    return (
        yaml.dump_document(_inline_profiles(reduce(merge_nested, values)), indent=2).splitlines()
        if fields
        else []
    )


def _inline_profiles(value: Any) -> Any:
    """Format each role's provider, model and effort as a one-line mapping."""
    if not isinstance(value, dict):
        return value
    if value.keys() <= {"provider", "model", "effort"}:
        return yaml.FlowMapping(value)
    return {name: _inline_profiles(item) for name, item in value.items()}


def _group_by_section(fields: Sequence[ConfigField]) -> list[list[ConfigField]]:
    return [list(section) for _, section in groupby(fields, lambda field: field.path[0])]


def _wrap_comment(
    text: str, subsequent_indent: str = "# ", initial_indent: str = "# "
) -> list[str]:
    words = " ".join(text.split())
    return wrap(
        words,
        _WIDTH,
        initial_indent=initial_indent,
        subsequent_indent=subsequent_indent,
        break_on_hyphens=False,
    )
