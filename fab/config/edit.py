"""Creating, editing and upgrading the config files."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from fab.config import generated_section
from fab.config.document import ConfigDocument
from fab.config.field import ConfigField, ValueKind
from fab.config.list_arguments import parse_list_arguments
from fab.config.locations import AGENT_KEYS, ConfigFile
from fab.config.nested_dict import NestedDict
from fab.config.schema import KeyPath, resolve_key
from fab.config.validation import InvalidValue, convert_value
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files, yaml
from supervisor.storage.yaml.read import compose_nodes

_HEADER = "# This project's settings for fab. `fab config explain` describes every key.\n"
_AGENTS_HEADER = (
    "# fab's agent settings. fab-kit deletes them from config.yaml, but not from here.\n"
)


class ConfigUpgradeResult(NamedTuple):
    """Whether an upgrade changes the file, and the messages that describe it."""

    is_changed: bool
    messages: list[str]


def render_initial_config(
    target: ConfigFile,
    *,
    name: str = "",
    description: str = "",
    source_paths: Sequence[str] = (),
    test_paths: Sequence[str] = (),
    run_settings: NestedDict | None = None,
) -> str:
    """Return the text of a new config file, which sets no key to its default.

    The keyword arguments apply only to a project file.
    """
    project_fields = {
        key: text for key, text in (("name", name), ("description", description)) if text
    }
    initial_values = {
        "project": project_fields,
        "source_paths": source_paths,
        "test_paths": test_paths,
        "run": run_settings,
    }
    sections = (yaml.dump_document({key: value}) for key, value in initial_values.items() if value)
    user_text = "" if target.is_system else "\n".join((_HEADER, *sections))
    document = ConfigDocument(target.path, target.is_system, user_text, formats=target.formats)
    return document.render_text(str(target.formats.kit_version))


def create_config_file(target: ConfigFile, text: str, *, force: bool = False) -> None:
    """Write `text` to `target`. Overwrite an existing file only if `force` is set."""
    with _lock_config_file(target):
        if target.path.exists() and not force:
            raise FabError(
                f"refusing to overwrite existing {target.tier} config {target.path}; "
                "edit it, or pass --force to start again"
            )
        files.write_atomic(target.path, text)


def upgrade_config_file(target: ConfigFile, *, check: bool = False) -> ConfigUpgradeResult:
    """Bring `target` to the format of its pin. With `check`, write nothing.

    This renames keys, parks unknown ones, moves the agent keys that fab-kit would delete to
    `agents.yaml`, and regenerates the reference comments.
    """
    is_moved = target.read_path != target.path
    with nullcontext() if check else _lock_config_file(target):
        old_text, document = _read_document(target)
        document.migrate_keys()
        agents_document = _extract_agent_keys(target, document)
        is_kept = document.has_current_foreign_section
        new_text = document.render_text(None if is_kept else str(target.formats.kit_version))
        if is_kept and document.user_text == generated_section.split_sections(old_text).user_text:
            new_text = old_text
        if not check:
            _write_agents_file(target, agents_document)
            if new_text != old_text:
                files.write_text(target.path, new_text)
    messages = [f"moved {target.former_path} to {target.path}"] * is_moved + document.messages
    return ConfigUpgradeResult(is_moved or new_text != old_text, list(dict.fromkeys(messages)))


def copy_agent_keys(target: ConfigFile) -> None:
    """Copy the agent keys of `target` to `agents.yaml`, before fab-kit's engine deletes them."""
    with _lock_config_file(target):
        _write_agents_file(target, _extract_agent_keys(target, _read_document(target)[1]))


def set_value(target: ConfigFile, key: str, value: str | bool | float | list[Any]) -> bool:
    """Set `key` to `value`, and return whether the file changed."""
    path, field = _resolve_settable_key(target, key)
    converted = convert_value(value, field, path)
    if isinstance(converted, InvalidValue):
        raise FabError(converted.cause)
    if field.valid_range and not isinstance(value, list) and int(value) not in field.valid_range:
        raise FabError(f"{key} {value} would not take effect. {field.details}")
    with _edit_document(target.select_file(key)) as (document, original_text):
        document.set_value(path, converted)
    return document.user_text != original_text


def set_from_text(target: ConfigFile, key: str, text: str, *more_items: str) -> bool:
    """Parse `text` from the command line as one YAML scalar or a list, and call `set_value`."""
    _, field = _resolve_settable_key(target, key)
    remedy = f"put it in quotes that reach YAML, as in \"'a: b'\", or edit {target.path}"
    if re.search("[\ud800-\udfff]", "".join((text, *more_items))):
        raise FabError(f'value for "{key}" is not UTF-8 text')
    if field.kind in (ValueKind.LIST, ValueKind.MAP_LIST):
        return set_value(target, key, parse_list_arguments(key, field, (text, *more_items)))
    if more_items:
        raise FabError(f'config key "{key}" takes one value; quote a value that has spaces')
    if text.lstrip().startswith(("!", "&")):
        raise FabError(f'value for "{key}" would lose its first word to YAML; {remedy}')
    try:
        value: Any = yaml.load_document(text, "")
    except BadFileError:
        raise FabError(f'value for "{key}" is not a YAML scalar; {remedy}') from None
    node = compose_nodes(text)
    if "#" in text[node.end_mark.index if node else 0 :]:
        raise FabError(f'value for "{key}" must not contain a YAML comment; {remedy}')
    if value in (None, "", [], {}):
        raise FabError(
            f'refusing to set "{key}" to an empty value, which never takes effect; '
            f"run `fab config unset {key}` instead"
        )
    if isinstance(value, list | dict) or "\n" in text or "\r" in text:
        raise FabError(f'value for "{key}" must be a single-line YAML scalar; {remedy}')
    return set_value(target, key, node.value if field.kind is ValueKind.TEXT else value)


def unset_value(target: ConfigFile, key: str) -> bool:
    """Remove `key` from the files of `target`'s tier, and return whether one contained it."""
    path, _ = resolve_key(key)
    is_changed = False
    for file in (target.agents_file, target):
        if file.read_path.exists():
            with _edit_document(file) as (document, original_text):
                document.unset_value(path)
            is_changed |= document.user_text != original_text
    return is_changed


def _resolve_settable_key(target: ConfigFile, key: str) -> tuple[KeyPath, ConfigField]:
    path, node = resolve_key(key)
    if target.is_system and not node.allows_system_scope:
        raise FabError(f'config key "{key}" has project scope; set it without --system')
    if node.field is None or node.field.kind is ValueKind.MAP:
        raise FabError(
            f'config key "{key}" is collection-valued, and `fab config set` takes no maps; '
            f"edit {target.path}, as `fab config explain {key}` shows"
        )
    return path, node.field


def _extract_agent_keys(target: ConfigFile, document: ConfigDocument) -> ConfigDocument | None:
    """Move the retired keys of `document` to the agents file's document; None if there are none."""
    keys = [key for key in document.values if key in AGENT_KEYS]
    if not keys or not target.formats.agent_keys_retired:
        return None
    _, agents_document = _read_document(target.agents_file)
    moved_keys = [key for key in keys if document.move_key(key, agents_document)]
    return agents_document if moved_keys else None


def _write_agents_file(target: ConfigFile, document: ConfigDocument | None) -> None:
    if document:
        files.write_text(target.agents_file.path, document.render_text(None))


@contextmanager
def _edit_document(target: ConfigFile) -> Iterator[tuple[ConfigDocument, str]]:
    """Yield the document and its original user text, and save it if that text changes.

    A project's generated section is regenerated only if it should list different keys, and never if
    the pinned fab-kit wrote it or the pin is unknown.
    """
    with _lock_config_file(target):
        old_text, document = _read_document(target)
        original_text, reference = document.user_text, document.reference_lines
        yield document, original_text
        if document.user_text != original_text:
            is_outdated = document.old_generated_section and document.reference_lines != reference
            should_regenerate = (is_outdated or target.is_system or not old_text) and not (
                target.is_agents_file
                or target.formats.is_unknown
                or document.has_current_foreign_section
            )
            version = str(target.formats.kit_version) if should_regenerate else None
            files.write_text(target.path, document.render_text(version))


def _read_document(target: ConfigFile) -> tuple[str, ConfigDocument]:
    text = _AGENTS_HEADER if target.is_agents_file else ""
    with suppress(FileNotFoundError):
        text = files.read_text(target.read_path, yaml.MAX_BYTES)
    return text, ConfigDocument.from_text(
        text, target.path, system=target.is_system, formats=target.formats
    )


@contextmanager
def _lock_config_file(target: ConfigFile) -> Iterator[None]:
    """Lock `target` for a write, and move it from its former path."""
    target.path.parent.mkdir(parents=True, exist_ok=True)
    with files.lock_temporary_file(target.path.with_name(".fab-config.lock")):
        if (former_path := target.read_path) != target.path:
            if former_path.is_symlink():
                # A relative link would not be valid in the new directory.
                target.path.symlink_to(former_path.resolve())
                former_path.unlink()
            else:
                shutil.move(former_path, target.path)
        yield
