"""Detection of destructive commands."""

import re
from itertools import dropwhile, takewhile

from fab.guard.command import ShellCommand, parse_arguments
from fab.guard.git_rules import check_git_command
from fab.guard.protected_paths import ProtectedPaths

_DISK_DEVICE = r"/dev/(?:r?disk|[hsv]d[a-z]|xvd|nvme|mmcblk|md\d|dm-|mapper/)"
_DATABASE_CLIENTS = (
    *("psql", "pgcli", "mysql", "mycli", "mariadb", "sqlite3", "duckdb", "sqlcmd", "sqlplus"),
    *("clickhouse", "clickhouse-client", "cockroach", "cqlsh", "snowsql", "bq", "usql"),
    *("mongo", "mongosh", "redis-cli", "valkey-cli"),
)
_QUOTED_SQL = r"'[^']*'|--\s[^\n]*|/\*.*?(?:\*/|\Z)"
_DESTRUCTIVE_STATEMENT = (
    r"\bdrop\s+(?:table|database|schema|keyspace)\b|\btruncate\s+[\w\"`]"
    r"|\bdelete\s+from\s+[^\s;]+\s*(?:;|\Z)|\bflush(?:all|db)\b|\.drop(?:Database)?\("
)
# Each program, with the sets of arguments that together make it delete data permanently.
_INFRASTRUCTURE = {
    "dropdb": ("",),
    "mysqladmin": ("drop",),
    "docker": (
        "system prune",
        "volume prune",
        "volume rm",
        "compose down -v",
        "compose down --volumes",
    ),
    "docker-compose": ("down -v", "down --volumes"),
    "kubectl": ("delete namespace", "delete ns", "delete pvc", "delete --all"),
    "terraform": ("destroy", "apply -destroy"),
    "tofu": ("destroy", "apply -destroy"),
    "pulumi": ("destroy",),
    "aws": ("s3 rb", "s3 rm --recursive"),
    "gh": ("repo delete",),
}
# With only these options, `find` matches every file under its start paths.
_FIND_UNFILTERED = r"-(?:delete|depth|xdev|print|type|m(?:in|ax)depth)"


def check_destructive_command(command: ShellCommand, protected_paths: ProtectedPaths) -> str | None:
    """Return the reason that `command` needs the user's approval, or None."""
    program, words = command.program, command.words[1:]
    if any(re.match(_DISK_DEVICE, path) for path in command.outputs):
        return "it overwrites a disk"
    if program == "git":
        return check_git_command(command)
    if words[-1:] == ("--help",):
        return None
    if program in ("rm", "chmod", "chown", "find"):
        return _check_recursive_command(command, protected_paths)
    if re.fullmatch(r"mkfs(?:\.\w+)?|wipefs|blkdiscard|shred|dd", program):
        prefix = "of=" if program == "dd" else ""
        if any(re.match(prefix + _DISK_DEVICE, word) for word in words):
            return "it overwrites a disk"
    if program in _DATABASE_CLIENTS:
        for text in (*words, command.stdin):
            statements = re.sub(_QUOTED_SQL, " ", re.sub(r"^-\w", "", text), flags=re.S)
            if re.search(_DESTRUCTIVE_STATEMENT, statements, re.I):
                return "it drops or empties a table or a database"
    if any(set(required.split()) <= set(words) for required in _INFRASTRUCTURE.get(program, ())):
        return "it permanently deletes data or infrastructure"
    return None


def is_user_only_command(command: ShellCommand) -> bool:
    """Return True if `command` approves anything, denies a request, or uninstalls the guard."""
    arguments = parse_arguments(command.words[1:])
    return (
        command.program == "fab"
        and (
            arguments.operands[:1] == ("approve",)
            or arguments.operands[:2]
            in (("guard", "approve"), ("guard", "deny"), ("guard", "uninstall"))
        )
        and not arguments.has_option("-h", "--help")
    )


def _check_recursive_command(command: ShellCommand, protected_paths: ProtectedPaths) -> str | None:
    program, words = command.program, command.words[1:]
    arguments = parse_arguments(words)
    targets: tuple[str, ...] = ()
    if program == "find":
        words = tuple(dropwhile(lambda word: word in ("-H", "-L", "-P"), words))
        start_paths = tuple(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
        expression = tuple(takewhile(lambda word: word != "-exec", words[len(start_paths) :]))
        is_deletion = "-delete" in expression or words[len(start_paths) + len(expression) :][
            :2
        ] == ("-exec", "rm")
        matches_all = all(
            re.fullmatch(_FIND_UNFILTERED, word) for word in expression if word.startswith("-")
        )
        targets = (start_paths or (".",)) if is_deletion and matches_all else ()
    elif arguments.has_option("-R", "--recursive") or (
        program == "rm" and arguments.has_option("-r")
    ):
        targets = arguments.operands
    for target in targets:
        if root := protected_paths.match_argument(command, target):
            if program in ("rm", "find"):
                return f"it deletes everything in {root}"
            if root.count("/") == 1:
                return f"it changes the permissions or owner of everything in {root}"
    return None
