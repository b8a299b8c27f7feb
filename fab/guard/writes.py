"""Detection of the files that a command writes. This module does no I/O."""

from fab.guard.command import ShellCommand, parse_arguments


def list_written_paths(command: ShellCommand) -> list[str]:
    """Return the written paths that the arguments and redirections of `command` name."""
    argument_words = command.words[1:]
    arguments = parse_arguments(argument_words, ("-e", "--expression", "-t", "--target-directory"))
    words: tuple[str, ...] = ()
    match command.program:
        case "tee" | "touch" | "rm" | "truncate" | "mv":
            words = (*arguments.operands, arguments.get_option("-t", "--target-directory") or "")
        case "cp" | "install" | "ln" if arguments.operands:
            words = (arguments.get_option("-t", "--target-directory") or arguments.operands[-1],)
        case "sed" | "perl" if arguments.has_option("-i", "--in-place"):
            words = (
                arguments.operands
                if arguments.has_option("-e", "--expression")
                else arguments.operands[1:]
            )
        case "dd":
            words = tuple(word[3:] for word in argument_words if word.startswith("of="))
    return [path for word in (*command.outputs, *words) if (path := command.resolve_path(word))]
