"""Shell completion. Each script gets its candidates from `fab` and treats them as plain text."""

from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any

import typer

from fab.cli.meta_commands import create_context, create_root_context
from supervisor.errors import FabError


class CompletionShell(StrEnum):
    """A shell for which there is a completion script."""

    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


# Each script completes file names when `fab` prints no candidate.
_SCRIPTS = {
    CompletionShell.BASH: r"""_fab_complete() {
    local word IFS=$'\n'
    COMPREPLY=()
    while read -r word; do
        printf -v word %q "$word"
        COMPREPLY+=("$word")
    done < <(command fab completion bash --after "${COMP_WORDS[*]:0:COMP_CWORD}" \
        --word "${COMP_WORDS[COMP_CWORD]}" 2>/dev/null)
}
complete -o default -F _fab_complete fab
""",
    CompletionShell.ZSH: r"""#compdef fab
_fab() {
    local -a candidates
    candidates=(${(f)"$(command fab completion zsh --after "${(F)words[1,CURRENT-1]}" \
        --word "${(Q)PREFIX}" 2>/dev/null)"})
    if (( $#candidates )); then compadd -a candidates; else _files; fi
}
if [[ $funcstack[1] == _fab ]]; then
    _fab
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
    compdef _fab fab
fi
""",
    CompletionShell.FISH: r"""function __fab_complete
    set -l word (commandline -ct)
    set -l after (commandline -opc | string collect)
    set -l candidates (command fab completion fish --after "$after" --word "$word" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\n' $candidates
    else
        __fish_complete_path "$word"
    end
end
complete -c fab -e
complete -c fab -f -a '(__fab_complete)'
""",
}


def print_completion(
    shell: Annotated[CompletionShell, typer.Argument(help="The shell that will read the script.")],
    after: Annotated[str | None, typer.Option(hidden=True)] = None,
    word: Annotated[str, typer.Option(hidden=True)] = "",
) -> None:
    """Print the script that completes commands, options, changes and stages in a shell.

    Put one of these lines in your shell's start-up file.

    Example:
      eval "$(fab shell-init bash)"
      eval "$(fab shell-init zsh)"
      fab shell-init fish | source
    """
    if after is None:
        print(_SCRIPTS[shell], end="")
        return
    with suppress(FabError):
        for candidate in list_completions(after.split("\n")[1:], word):
            if candidate.isprintable():
                print(candidate)


def list_completions(previous_words: Sequence[str], incomplete: str) -> list[str]:
    """Return the completions of `incomplete` after `fab` and `previous_words`.

    Only the command that `previous_words` names is imported.
    """
    context = create_root_context()
    pending_option: Any = None
    position = 0
    for word in previous_words:
        entries = getattr(context.command, "entries", {})
        if pending_option:
            # bash splits `--option=value` into three words.
            pending_option = pending_option if word == "=" else None
        elif word.startswith("-"):
            options = _list_parameters(context, "option")
            pending_option = next(
                (option for option in options if word in option.opts and not option.is_flag), None
            )
        elif word in entries:
            context = create_context(context.command.get_command(context, word), word, context)
        else:
            position += 1
    if pending_option:
        candidates = _complete_value(pending_option, context, incomplete)
    elif incomplete.startswith("-"):
        options = [option for option in _list_parameters(context, "option") if not option.hidden]
        candidates = [name for option in options for name in (*option.opts, *option.secondary_opts)]
    elif entries := getattr(context.command, "entries", {}):
        candidates = [name for name, entry in entries.items() if not entry.hidden and not position]
    else:
        arguments = _list_parameters(context, "argument")
        matching_arguments = [
            argument
            for index, argument in enumerate(arguments)
            if index == position or (argument.nargs < 0 <= position - index)
        ]
        candidates = (
            _complete_value(matching_arguments[0], context, incomplete)
            if matching_arguments
            else []
        )
    return sorted({word for word in candidates if word.startswith(incomplete)})


def _list_parameters(context: Any, kind: str) -> list[Any]:
    return [
        parameter
        for parameter in context.command.get_params(context)
        if parameter.param_type_name == kind
    ]


def _complete_value(parameter: Any, context: Any, incomplete: str) -> list[str]:
    return [str(item.value) for item in parameter.shell_complete(context, incomplete)]
