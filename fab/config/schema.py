"""The registry as a tree, for finding the field that a key names."""

from collections.abc import Iterable

from fab.config.builtin import ESCALATION_ROLE, ROLES
from fab.config.field import ConfigField, ValueKind
from fab.config.registry import FIELDS
from fab.stage import STAGES
from supervisor.errors import FabError

type KeyPath = tuple[str, ...]

ANY_NAME = "<name>"
_PLACEHOLDERS = {
    "<role>": (*ROLES, ESCALATION_ROLE),
    "<stage>": tuple(stage.value for stage in STAGES),
}


class SchemaNode:
    """A key that has either child keys or a value.

    `allows_system_scope` is True if this key or any descendant may be set outside the project.
    `aliases` maps each `ConfigField.alias` of a child to that child's name.
    """

    def __init__(self) -> None:
        self.children: dict[str, SchemaNode] = {}
        self.aliases: dict[str, str] = {}
        self.field: ConfigField | None = None
        self.allows_system_scope = False

    def get_child(self, name: str) -> SchemaNode | None:
        """Return the node for `name`, which may match a user-defined name, or None."""
        return self.children.get(self.aliases.get(name, name)) or self.children.get(ANY_NAME)

    def find_renamed_key(self, path: KeyPath, name: str) -> str | None:
        """Return the current name of the deprecated key `name`. `path` is this node's path."""
        for current_name, child in self.children.items():
            old_name = child.field and child.field.renamed_from
            if old_name and old_name in (name, ".".join((*path, name))):
                return current_name
        return None


def _build_schema_tree() -> SchemaNode:
    root = SchemaNode()
    for field in FIELDS:
        node, allows_system_scope = root, field.allows_system_scope
        for part in field.path:
            names = _PLACEHOLDERS.get(part, (part,))
            child = node.children.get(names[0]) or SchemaNode()
            node.children |= dict.fromkeys(names, child)
            allows_system_scope |= node.field is not None and node.field.allows_system_scope
            child.allows_system_scope |= allows_system_scope
            parent, node = node, child
        node.field = field
        if field.alias:
            parent.aliases[field.alias] = field.path[-1]
    return root


SCHEMA_ROOT = _build_schema_tree()


def resolve_key(key: str) -> tuple[KeyPath, SchemaNode]:
    """Return the path, without aliases, and the node of a dotted `key`.

    A free-form map accepts any key below it.
    """
    path = tuple(key.split("."))
    node = SCHEMA_ROOT
    for depth, name in enumerate(path):
        if node.field and node.field.kind is ValueKind.MAP and not node.children:
            break
        child = node.get_child(name) if name else None
        if child is None:
            hint = format_suggestion(name, node.children, path[:depth], path[depth + 1 :])
            raise FabError(f'unknown config key "{key}" (`fab config explain` lists them){hint}')
        path, node = (*path[:depth], node.aliases.get(name, name), *path[depth + 1 :]), child
    return path, node


def list_spellings(path: KeyPath) -> list[KeyPath]:
    """Return `path` with every combination of its aliases, from highest precedence to lowest."""
    spellings: list[KeyPath] = [()]
    node: SchemaNode | None = SCHEMA_ROOT
    for name in path:
        aliases = [alias for alias, key in node.aliases.items() if key == name] if node else []
        spellings = [(*prefix, segment) for prefix in spellings for segment in (*aliases, name)]
        node = node and node.get_child(name)
    return spellings


def format_suggestion(
    word: str, valid: Iterable[str], before: KeyPath = (), after: KeyPath = ()
) -> str:
    """Return a "did you mean" suffix for `word`, or "" if nothing in `valid` is similar.

    `before` and `after` are the key segments that surround the suggestion.
    """
    from difflib import get_close_matches

    matches = get_close_matches(word[:100].lower(), list(valid), n=1)
    return f'; did you mean "{".".join((*before, *matches, *after))}"?' if matches else ""
