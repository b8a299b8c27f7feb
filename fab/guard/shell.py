"""Static analysis of the programs that a shell script would run.

Nothing is executed. Variables, `cd`, and text piped from `echo` or a here-document are tracked
where they are statically known, and every branch is assumed to be taken.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from tree_sitter import Node

from fab.guard.command import UNRESOLVED_MARKER, ShellCommand, parse_arguments
from fab.guard.syntax import TooComplexError, get_node_text, parse_script
from fab.guard.wrappers import NestedScript, unwrap_command

MAX_CHARS = 1024 * 1024
_MAX_SHELL_DEPTH = 20
_ESCAPES = {"n": "\n", "t": "\t"}
_TOP_LEVEL_COMMAND = ("git", "rev-parse", "--show-toplevel")


def extract_commands(script: str, cwd: str, env: Mapping[str, str]) -> list[ShellCommand]:
    """Return the commands of `script`, wrapped ones included: `sudo rm x` also gives `rm x`.

    Raise TooComplexError if the script exceeds a size or nesting limit.
    """
    if len(script) > MAX_CHARS:
        raise TooComplexError
    analyzer = _ScriptAnalyzer(script, env)
    try:
        analyzer.analyze_script(NestedScript(script, cwd))
    except RecursionError:
        raise TooComplexError from None
    return analyzer.commands


class _ScriptAnalyzer:
    """A syntax tree visitor. Each `_visit_*` method returns its node's standard output."""

    def __init__(self, text: str, env: Mapping[str, str]) -> None:
        self.commands: list[ShellCommand] = []
        self._text = text
        self._variables = dict(env)
        self._cwd = ""
        self._argument_names: set[str] = set()
        self._depth = 0
        self._budget_chars = 8 * MAX_CHARS

    def analyze_script(self, script: NestedScript) -> None:
        """Add the commands of `script` to `commands`."""
        self._consume_budget(script.text)
        self._depth += 1
        if self._depth > _MAX_SHELL_DEPTH:
            raise TooComplexError
        outer_cwd, self._cwd = self._cwd, script.cwd
        root = parse_script(script.text)
        self._visit_node(root, script.stdin)
        if root.has_error:
            # The grammar lacks some of bash and all of zsh, so also split the raw text.
            self._cwd = script.cwd
            for piece in re.split(r"[;&|()`\n]|\b(?:then|else|do)\b|[{!]\s", get_node_text(root)):
                if words := tuple(word.strip("'\"") for word in piece.split()):
                    self.commands.append(ShellCommand(words, script.cwd))
        self._cwd = outer_cwd
        self._depth -= 1

    def _consume_budget(self, text: str) -> str:
        """Count `text` against the budget, since variables and `eval` can expand without limit."""
        self._budget_chars -= len(text) + 1
        if self._budget_chars < 0:
            raise TooComplexError
        return text

    def _visit_node(self, node: Node, stdin: str = "", redirects: Sequence[Node] = ()) -> str:
        children = [child for child in node.named_children if child.type != "comment"]
        outer_cwd, stdout = self._cwd, ""
        match node.type:
            case "command":
                return self._visit_command(children, stdin, redirects)
            case "redirected_statement" if not children[0].type.endswith("_redirect"):
                return self._visit_node(children[0], stdin, (*children[1:], *redirects))
            case "redirected_statement":
                return self._visit_command(children, stdin, redirects)
            case "variable_assignment":
                value = "".join(self._evaluate_word(child) for child in children[1:])
                self._variables[get_node_text(children[0])] = value
                return ""
            case "for_statement":
                self._variables[get_node_text(children[0])] = UNRESOLVED_MARKER
        if node.type in ("list", "pipeline") and children:
            # The grammar nests a chain to the left, and attaches the last redirects to all of it.
            chain = [children.pop()]
            while children:
                child = children.pop()
                if child.type == node.type:
                    children += child.named_children
                else:
                    chain.append(child)
            for child in reversed(chain):
                output = self._visit_node(child, stdin, redirects if child is chain[0] else ())
                if node.type == "pipeline":
                    self._cwd, stdin, stdout = outer_cwd, output, output
                else:
                    stdout += output
            return stdout
        stdout = "".join([self._visit_node(child, stdin) for child in children])
        if node.type in ("subshell", "command_substitution", "process_substitution"):
            self._cwd = outer_cwd
        if redirects:
            self._visit_command([], "", redirects)
        return stdout

    def _visit_command(self, parts: list[Node], stdin: str, redirects: Sequence[Node]) -> str:
        words: list[str] = []
        outputs: list[str] = []
        following: list[Node] = []
        # The grammar puts whatever follows a redirect on its line inside that redirect.
        stack = [*reversed(redirects), *reversed(parts)]
        while stack:
            part = stack.pop()
            match part.type:
                case "command_name" | "heredoc_redirect":
                    stack += reversed(part.named_children)
                    following += part.children_by_field_name("right")
                case "file_redirect":
                    targets = part.children_by_field_name("destination")
                    target = "".join(self._evaluate_word(node) for node in targets[:1])
                    if re.match(r"\d*&?>(?!&\s*[\d-])", get_node_text(part)):
                        outputs.append(target)
                    stack += reversed(targets[1:])
                case "herestring_redirect":
                    stdin = "".join(self._evaluate_word(node) for node in part.named_children[-1:])
                case "heredoc_body":
                    stdin = self._evaluate_here_document(part)
                case "pipeline" if part not in following:
                    following.append(part)
                case "variable_assignment" | "subshell":
                    self._visit_node(part)
                case "simple_expansion" | "expansion" | "command_substitution":
                    words += self._evaluate_word(part).split()
                case "heredoc_start" | "heredoc_end" | "file_descriptor" | "comment":
                    pass
                case _ if part not in following:
                    words.append(self._evaluate_word(part))
        stdout = self._simulate_command(
            ShellCommand(tuple(words), self._cwd, stdin, tuple(outputs))
        )
        for node in following:
            stdout = self._visit_node(node, stdout)
        return stdout

    def _simulate_command(self, command: ShellCommand) -> str:
        self._consume_budget("".join(command.words))
        self.commands.append(command)
        for nested in unwrap_command(command):
            if isinstance(nested, NestedScript):
                self.analyze_script(nested)
            else:
                self._simulate_command(nested)
        arguments = command.words[1:]
        match command.program:
            case "cd" | "pushd":
                self._change_directory(command)
                return ""
            case "echo" | "printf":
                start = 1 if arguments and re.fullmatch(r"-[neE]+|%s(\\n)?", arguments[0]) else 0
                return " ".join(arguments[start:]).replace("\\n", "\n") + "\n"
            case "cat" | "tee" if command.stdin:
                return self._consume_budget(command.stdin)
        self._argument_names.update(os.path.basename(word.rstrip("/")) for word in arguments)
        return command.cwd if command.words in (("pwd",), _TOP_LEVEL_COMMAND) else UNRESOLVED_MARKER

    def _change_directory(self, command: ShellCommand) -> None:
        """Track a `cd`.

        It fails, leaving the directory unchanged, if nothing creates its target.
        """
        target = (*parse_arguments(command.words[1:]).operands, self._get_variable("HOME"))[0]
        path = command.resolve_path(target or ".")
        if path is None or target == "-" or UNRESOLVED_MARKER in path:
            self._cwd = UNRESOLVED_MARKER
        elif os.path.isdir(path) or os.path.basename(path) in self._argument_names:
            self._cwd = path

    def _evaluate_word(self, node: Node) -> str:
        text = get_node_text(node)
        match node.type:
            case "word" | "number":
                if text == "~" or text.startswith("~/"):
                    text = self._get_variable("HOME") + text[1:]
                return re.sub(r"\\(.)", r"\1", text)
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text[2:-1])
            case "string":
                return re.sub(r'\\([\\$`"])', r"\1", self._interpolate_text(node).lstrip()[1:-1])
            case "concatenation":
                return "".join([self._evaluate_word(child) for child in node.children])
            case "command_substitution":
                return self._visit_node(node).rstrip("\n")
            case "simple_expansion" | "expansion":
                self._visit_node(node)
                # Inside quotes, the grammar counts the space before an expansion as part of it.
                space, _, name = text.partition("$")
                return space + self._consume_budget(self._expand_parameter(name))
            case _ if not node.named_child_count:
                return text
        self._visit_node(node)
        return UNRESOLVED_MARKER

    def _evaluate_here_document(self, body: Node) -> str:
        """Expand `body`. Backticks run unless the marker is quoted, which the grammar ignores."""
        assert body.parent
        marker = next(node for node in body.parent.children if node.type == "heredoc_start")
        if not re.search(r"""['"\\]""", get_node_text(marker)):
            for text in re.sub(r"\\.", "", get_node_text(body)).split("`")[1:-1:2]:
                self.analyze_script(NestedScript(text, self._cwd))
        return self._interpolate_text(body)

    def _interpolate_text(self, node: Node) -> str:
        """Return the text of a string or here-document with its expansions applied."""
        data, pieces, offset = node.text or b"", [], 0
        for child in node.named_children:
            if not child.type.endswith("_content"):
                pieces += [
                    data[offset : child.start_byte - node.start_byte].decode(errors="replace")
                ]
                pieces += [self._evaluate_word(child)]
                offset = child.end_byte - node.start_byte
        return "".join(pieces) + data[offset:].decode(errors="replace")

    def _expand_parameter(self, text: str) -> str:
        match = re.fullmatch(r"\{?([A-Za-z_]\w*)(?::?([-=?])([^$`'\"]*))?\}?", text)
        if not match:
            return UNRESOLVED_MARKER
        name, operator, fallback = match.groups()
        if value := self._get_variable(name):
            return value
        return UNRESOLVED_MARKER if operator == "?" else (fallback or "").removesuffix("}")

    def _get_variable(self, name: str) -> str:
        """Return the value of `name`. An unset variable is empty, as in `rm -rf $BUILD/*`."""
        if name == "PWD":
            return self._cwd
        if name in self._variables:
            return self._variables[name]
        return UNRESOLVED_MARKER if self._assignable_names & {name, "source", "."} else ""

    @cached_property
    def _assignable_names(self) -> set[str]:
        """The names that the script might set in untracked ways, and `.` used as a command."""
        pattern = r"(?<![\w$])(?<!\$\{)\w+|(?:^|[;&\n(])\s*(\.)\s"
        return {match[1] or match[0] for match in re.finditer(pattern, self._text)}
