"""Edits to the text of a config file that preserve comments and layout. No I/O."""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from typing import Any

from fab.config import generated_section
from fab.config.cascade import DEFAULT_LAYER
from fab.config.nested_dict import NestedDict, build_nested, get_nested, merge_nested, remove_nested
from fab.config.reference import is_own_section, render_reference_lines
from fab.config.schema import SCHEMA_ROOT, KeyPath, SchemaNode, format_suggestion, list_spellings
from fab.formats import Formats
from supervisor.errors import BadFileError
from supervisor.storage import yaml
from supervisor.storage.yaml.edit import rewrite_document
from supervisor.storage.yaml.read import compose_nodes

MAX_PARKED = 100
# fab-kit 2.20 wrote the system file with no generated section: a header, then a comment block
# for each top-level key.
_OLD_HEADER = r"\A# ~/\.fab-kit/config\.yaml — .*\n(?:#.*\n){9}\n?"
_OLD_SECTION_COMMENT = (
    r"(?m)^# [\w./ ]+ —.*(?:\n# .*){0,3}?\[both\]\n(?:# Settable machine-wide: .*\n(?:#   .*\n)*)?"
    r"# Full prose: fab config explain .*\n((?:.+\n)*)\n?"
)


@dataclass
class ConfigDocument:
    """A config file split into its sections. `messages` describe the edits made to it."""

    source: object
    is_system: bool
    user_text: str = ""
    old_generated_section: str = ""
    parked: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    formats: Formats = field(default_factory=Formats)

    @classmethod
    def from_text(
        cls, text: str, source: object, *, system: bool, formats: Formats | None = None
    ) -> ConfigDocument:
        """Parse `text`, and restore the known keys that fab-kit has parked.

        `source` names the file in errors. `system` is True for the per-user file.
        """
        values = yaml.load_mapping(text.removesuffix("\n") + "\n", source)
        user_text, old_section, parked = generated_section.split_sections(text)
        if system and not old_section:
            user_text = re.sub(
                _OLD_SECTION_COMMENT, _extract_user_lines, re.sub(_OLD_HEADER, "", user_text)
            )
        document = cls(source, system, user_text, old_section, formats=formats or Formats())
        if document._try_parse(user_text) != values:
            raise BadFileError(
                source, "cannot be changed safely as it is laid out; edit it by hand"
            )
        document.parked = [
            block for block in parked if not generated_section.find_known_parked_keys(block)
        ]
        for block in reversed(generated_section.find_known_parked_keys(text)):
            document._restore_parked_key(block)
        return document

    @property
    def values(self) -> NestedDict:
        """The parsed values of `user_text`."""
        return yaml.load_mapping(self.user_text, self.source)

    @property
    def reference_lines(self) -> list[str]:
        """The comment lines that the generated section should contain."""
        return render_reference_lines(
            self.values, system=self.is_system, omit_agent_keys=self.formats.agent_keys_retired
        )

    @property
    def has_current_foreign_section(self) -> bool:
        """Whether the pinned fab-kit wrote the generated section, and would restore it."""
        section = self.old_generated_section
        version = generated_section.get_section_version(section)
        return version == str(self.formats.version) and not is_own_section(section)

    def render_text(self, version: str | None) -> str:
        """Return the file's text. The generated section is replaced unless `version` is None."""
        new_section = (
            generated_section.render_generated_section(self.reference_lines, version)
            if version
            else self.old_generated_section
        )
        return generated_section.join_sections(self.user_text, new_section, self.parked)

    def set_value(self, path: KeyPath, value: Any) -> None:
        """Set the key at `path` to `value`, in the spelling that the file or the pin uses."""
        path = self._select_spelling(path)
        if path[0] not in self.values:
            self._append_section(f"{path[0]}:\n")
        self._rewrite_text(merge_nested(self._load_verbatim(), build_nested(path, value)))

    def unset_value(self, path: KeyPath) -> None:
        """Remove the key at `path`, and the mappings that become empty."""
        self._rewrite_text(reduce(remove_nested, list_spellings(path), self._load_verbatim()))

    def move_key(self, key: str, destination: ConfigDocument) -> bool:
        """Move the top-level `key` to `destination`, whose own values win. Return True if moved."""
        if (parts := self._split_at_key(key)) is None or self._try_parse(parts[0]) is None:
            self.messages.append(f'kept "{key}", which shares a YAML anchor or a line with others')
            return False
        text, self.user_text = parts
        destination._merge_section(key, text)
        self.messages.append(f'moved "{key}" to {destination.source}')
        return True

    def migrate_keys(self) -> None:
        """Rename deprecated keys, and park unknown top-level keys as comments."""
        self._apply_renames(use_aliases=False)
        if self.formats.providers_key == "clis":
            self._apply_renames(use_aliases=True)
        for key, value in self.values.items():
            if value is not None and value == DEFAULT_LAYER.values.get(key):
                self.messages.append(
                    f'kept "{key}", which is set to its default value; '
                    "delete it to follow future defaults"
                )
        unknown_keys = sorted(key for key in self.values if not SCHEMA_ROOT.get_child(key))
        if len(unknown_keys) > MAX_PARKED:
            cause = f"has over {MAX_PARKED} sections that are not fab's; remove them, or restore it"
            raise BadFileError(self.source, cause)
        for key in unknown_keys:
            self._park_key(key)

    def _select_spelling(self, path: KeyPath) -> KeyPath:
        """Return the spelling that shares most segments with the file, by precedence."""
        values, spellings = self.values, list_spellings(path)

        def rank_spelling(spelling: KeyPath) -> tuple[int, int]:
            prefixes = (spelling[:count] for count in range(1, len(spelling) + 1))
            depth = sum(get_nested(values, *prefix) is not None for prefix in prefixes)
            prefers_alias = depth == len(spelling) or self.formats.providers_key == "clis"
            return depth, -spellings.index(spelling) if prefers_alias else spellings.index(spelling)

        return max(spellings, key=rank_spelling)

    def _split_at_key(self, key: str) -> tuple[str, str] | None:
        """Return the text of the top-level `key` and the rest; None if the rest depends on it."""
        lines = re.findall(r".*\n", self.user_text)
        # The parser's line numbers are unusable: it also counts U+0085 and U+2028 as line breaks.
        ends = list(accumulate(map(len, lines)))
        keys = (name for name, _ in compose_nodes(self.user_text).value)
        starts = {name.value: bisect(ends, name.start_mark.index) for name in keys}
        start = starts.get(key, 0)
        end = min((line for line in starts.values() if line > start), default=len(lines))
        while end > start + 1 and re.match(r"#|\s*$", lines[end - 1]):
            end -= 1
        remaining_text = "".join(lines[:start] + lines[end:])
        if self._try_parse(remaining_text) != remove_nested(self.values, [key]):
            return None
        return "".join(lines[start:end]), remaining_text

    def _park_key(self, key: str) -> None:
        if (parts := self._split_at_key(key)) is None:
            self.messages.append(f'kept unknown field "{key}", which other lines depend on')
            return
        text, self.user_text = parts
        if (block := generated_section.format_parked_key(text)) not in self.parked:
            self.parked.append(block)
        hint = format_suggestion(key, SCHEMA_ROOT.children)
        self.messages.append(
            f'parked removed field "{key}" below the fence (delete when done){hint}'
        )

    def _merge_section(self, key: str, text: str) -> None:
        """Add `text`, the YAML of the top-level `key`. Values that are already set win."""
        if key in self.values or not self._append_section(text):
            self._rewrite_text(
                merge_nested(yaml.load_document(text, self.source), self._load_verbatim())
            )

    def _restore_parked_key(self, block: generated_section.ParkedKey) -> None:
        """Restore `block` with its key quoted, because fab-kit does not park quoted keys."""
        self._merge_section(block.key, block.text)
        quoted = re.sub(rf"(?m)^{block.key}(?=:)", f'"{block.key}"', self.user_text)
        if self._try_parse(quoted) == self.values:
            self.user_text = quoted
        self.messages.append(f'restored field "{block.key}", which fab-kit had parked')

    def _apply_renames(self, *, use_aliases: bool) -> None:
        renames = list(
            self._find_renames(compose_nodes(self.user_text), SCHEMA_ROOT, (), use_aliases)
        )
        for key, path, new_name in sorted(renames, key=lambda rename: -rename[0].start_mark.index):
            old_key, new_key = (".".join((*path, name)) for name in (key.value, new_name))
            if new_name in get_nested(self.values, *path):
                self.messages.append(f'kept "{old_key}", because "{new_key}" is set as well')
            else:
                self.user_text = (
                    self.user_text[: key.start_mark.index]
                    + new_name
                    + self.user_text[key.end_mark.index :]
                )
                self.messages.append(f'renamed "{old_key}" to "{new_key}"')

    def _find_renames(
        self, mapping: Any, node: SchemaNode, path: KeyPath, use_aliases: bool
    ) -> Iterator[tuple[Any, KeyPath, str]]:
        for key, value in mapping.value if mapping and mapping.id == "mapping" else ():
            aliases = {name: alias for alias, name in node.aliases.items()}
            new_name = (
                aliases.get(key.value) if use_aliases else node.find_renamed_key(path, key.value)
            )
            if new_name:
                yield key, path, new_name
            # An alias node has the position of its anchor, whose keys are renamed there.
            elif (
                child := node.get_child(key.value)
            ) and value.start_mark.index > key.start_mark.index:
                yield from self._find_renames(value, child, (*path, key.value), use_aliases)

    def _append_section(self, text: str) -> bool:
        """Append `text` after a blank line. Return False if the layout does not allow it."""
        extended_text = f"{self.user_text}\n{text}" if self.user_text else text
        is_valid = self._try_parse(extended_text) == self.values | yaml.load_mapping(
            text, self.source
        )
        if is_valid:
            self.user_text = extended_text
        return is_valid

    def _rewrite_text(self, desired: NestedDict) -> None:
        self.user_text = rewrite_document(self.user_text, desired, self.source)

    def _load_verbatim(self) -> NestedDict:
        """Return the values, with numbers such as 4.10 in their source format."""
        values = self.values
        tree: NestedDict = _preserve_number_format(
            values, yaml.load_mapping(self.user_text, self.source, values)
        )
        return tree

    def _try_parse(self, text: str) -> NestedDict | None:
        try:
            return yaml.load_mapping(text, self.source)
        except BadFileError:
            return None


def _preserve_number_format(value: Any, source_value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: _preserve_number_format(item, source_value[name]) for name, item in value.items()
        }
    if isinstance(value, list):
        return list(map(_preserve_number_format, value, source_value, strict=True))
    return (
        yaml.PlainScalar(source_value)
        if type(value) in (int, float) and str(value) != source_value
        else value
    )


def _extract_user_lines(match: re.Match[str]) -> str:
    """Return the lines that the user inserted into an old section comment."""
    user_lines = re.sub(r"(?m)^# (?:\w+:|  .*)\n", "", match[1])
    return user_lines and user_lines + "\n"
