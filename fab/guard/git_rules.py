"""Detection of git commands that lose work or history. This module does no I/O."""

from fab.guard.command import ParsedArguments, ShellCommand, parse_arguments

_GLOBAL_VALUE_OPTIONS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_VALUE_OPTIONS = {
    "push": ("-o", "--push-option", "--repo"),
    "clean": ("-e", "--exclude"),
    "checkout": ("-b", "-B"),
    "switch": ("-c", "-C"),
    "restore": ("-s", "--source"),
    "stash": ("-m", "--message"),
}
_WHOLE_TREE_PATHSPECS = (".", "./", "..", "*", ":/", ":/.", ":(top)")
_DISCARD_REASON = "it discards uncommitted work"


def check_git_command(command: ShellCommand) -> str | None:
    """Return the reason that the git `command` is destructive, or None."""
    subcommand, *words = parse_arguments(
        command.words[1:], _GLOBAL_VALUE_OPTIONS, interspersed=False
    ).operands or ("",)
    arguments = parse_arguments(words, _VALUE_OPTIONS.get(subcommand, ()))
    if arguments.has_option("-h", "--help", "--dry-run") or (
        subcommand in ("push", "clean") and arguments.has_option("-n")
    ):
        return None
    is_forced = arguments.has_option("-f", "--force")
    is_whole_tree = any(path in _WHOLE_TREE_PATHSPECS for path in arguments.operands)
    match subcommand, arguments.operands[:1]:
        case "push", _:
            return _check_push(arguments)
        case "reset", _ if arguments.has_option("--hard"):
            return "a hard reset discards uncommitted work"
        case "clean", _ if is_forced:
            return "it deletes untracked files"
        case "checkout", _ if is_forced or is_whole_tree:
            return _DISCARD_REASON
        case "switch", _ if is_forced or arguments.has_option("--discard-changes"):
            return _DISCARD_REASON
        case "restore", _ if is_whole_tree:
            is_index_only = arguments.has_option("-S", "--staged") and not arguments.has_option(
                "-W", "--worktree"
            )
            return None if is_index_only else _DISCARD_REASON
        case "worktree", ("remove",) if is_forced:
            return _DISCARD_REASON
        case "branch", _ if arguments.has_option("-D") or (
            is_forced and arguments.has_option("-d", "--delete")
        ):
            return "it deletes a branch that may not be merged"
        case "update-ref", _ if arguments.has_option("-d"):
            return "it deletes a branch that may not be merged"
        case "stash", ("drop" | "clear",):
            return "it deletes stashed work"
        case "gc", _ if arguments.get_option("--prune") in ("now", "all"):
            return "it deletes what git keeps for recovery"
        case "reflog", ("expire" | "delete",):
            return "it deletes what git keeps for recovery"
        case "filter-branch" | "filter-repo", _:
            return "it rewrites history"
    return None


def _check_push(arguments: ParsedArguments) -> str | None:
    prefixes = {refspec[0] for refspec in arguments.operands if len(refspec) > 1}
    if "+" in prefixes or arguments.has_option("-f", "--force", "--force-with-lease", "--mirror"):
        return "a force push overwrites history on the remote"
    if ":" in prefixes or arguments.has_option("-d", "--delete", "--prune"):
        return "it deletes a branch or tag on the remote"
    return None
