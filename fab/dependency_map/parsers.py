"""Extraction of import specifiers and manifest settings. A result depends on the content alone."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from tree_sitter import Language, Node, Parser, Query, QueryCursor

from fab.dependency_map.file_types import FileType

_PYTHON_QUERY = """
(import_statement name: [(dotted_name) @specifier (aliased_import name: (_) @specifier)])
(import_from_statement) @from_statement
(call
  function: [(identifier) @function (attribute attribute: (_) @function)]
  arguments: (argument_list
    . (string . (string_start) . (string_content) @specifier . (string_end)))
  (#any-of? @function "import_module" "__import__"))
"""
_JAVASCRIPT_QUERY = """
(import_statement source: (string) @specifier)
(export_statement source: (string) @specifier)
(call_expression function: (import) arguments: (arguments [(string) (template_string)] @specifier))
(call_expression
  function: (identifier) @function
  arguments: (arguments . [(string) (template_string)] @specifier)
  (#eq? @function "require"))
"""
_TYPESCRIPT_QUERY = _JAVASCRIPT_QUERY + "(import_require_clause source: (string) @specifier)"
# The module of the grammar, the function that returns it, and the query.
_GRAMMARS = {
    FileType.PYTHON: ("tree_sitter_python", "language", _PYTHON_QUERY),
    FileType.JAVASCRIPT: ("tree_sitter_javascript", "language", _JAVASCRIPT_QUERY),
    FileType.TYPESCRIPT: ("tree_sitter_typescript", "language_typescript", _TYPESCRIPT_QUERY),
    FileType.TSX: ("tree_sitter_typescript", "language_tsx", _TYPESCRIPT_QUERY),
    FileType.GO: ("tree_sitter_go", "language", "(import_spec path: (_) @specifier)"),
}
_MANIFEST_KEYS = ("name", "source", "main", "module", "exports", "imports", "extends")
_JSON_STRING = r'("(?:[^"\\]|\\.)*")'
_JSON_COMMENT = re.compile(rf"{_JSON_STRING}|//[^\n]*|/\*.*?\*/", re.S)
_JSON_TRAILING_COMMA = re.compile(rf"{_JSON_STRING}|,(?=\s*[}}\]])")


def parse_file(file_type: FileType, content: bytes) -> Any:
    """Return a source file's import specifiers, go.mod's module path, or a manifest's settings.

    Python's `from a import b` has the specifier `a.b`. A syntax error hides only the code near it.
    """
    content = content.removeprefix(codecs.BOM_UTF8)
    if file_type is FileType.JSON_MANIFEST:
        return _parse_manifest(content.decode(errors="replace"))
    if file_type is FileType.GO_MODULE:
        match = re.search(r'^\s*module[\s("]+([^\s"]+)', content.decode(errors="replace"), re.M)
        return match[1] if match else ""
    language, query = load_grammar(file_type)
    tree = Parser(language).parse(content)
    captures = QueryCursor(query).captures(tree.root_node)
    specifiers = {_get_text(node).strip("\"'`") for node in captures.get("specifier", ())}
    for statement in captures.get("from_statement", ()):
        specifiers.update(_list_from_specifiers(statement))
    return sorted(specifiers - {""})


@cache
def load_grammar(file_type: FileType) -> tuple[Language, Query]:
    """Return the grammar of the source `file_type`, and its compiled query for imports."""
    module, function, query = _GRAMMARS[file_type]
    language = Language(getattr(import_module(module), function)())
    return language, Query(language, query)


def _list_from_specifiers(statement: Node) -> Iterator[str]:
    module = "".join(_get_text(statement.child_by_field_name("module_name")).split())
    nodes = statement.children_by_field_name("name")
    for name in [_get_text(node.child_by_field_name("name") or node) for node in nodes] or ["*"]:
        yield module + name if module.endswith(".") else f"{module}.{name}"


def _get_text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="surrogateescape") if node else ""


def _parse_manifest(text: str) -> dict[str, Any]:
    """Return the settings of a package.json or tsconfig.json that affect module resolution."""
    try:
        document = json.loads(_JSON_TRAILING_COMMA.sub(r"\1", _JSON_COMMENT.sub(r"\1", text)))
        options = document.get("compilerOptions") or {}
        settings = {key: document.get(key) for key in _MANIFEST_KEYS}
        settings |= {key: options.get(key) for key in ("baseUrl", "paths")}
    except ValueError, AttributeError, RecursionError:
        return {}
    return {key: value for key, value in settings.items() if value is not None}
