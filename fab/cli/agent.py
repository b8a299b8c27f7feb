"""`fab agent`, `fab resolve-agent` and `fab dispatch resolve`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from fab.agents.command import append_arguments
from fab.agents.roles import STAGE_ROLES, resolve_profile
from fab.agents.session import (
    describe_dispatch,
    describe_resolution,
    exec_shell_command,
    select_profile,
)
from fab.cli.lazy_group import CommandEntry, PlainCommand
from fab.config.builtin import ROLES
from fab.config.cascade import load_config, read_config
from fab.project import Project, find_project
from supervisor.errors import FabError, UsageError
from supervisor.storage import yaml


def _complete_selector(incomplete: str) -> list[str]:
    return sorted({*STAGE_ROLES, *ROLES})


def _complete_provider(incomplete: str) -> list[str]:
    return sorted(read_config(find_project()).get("providers"))


_SELECTOR = typer.Argument(
    metavar="STAGE|ROLE",
    help=f"A stage, or one of the roles {', '.join(ROLES)}.",
    autocompletion=_complete_selector,
)
ProviderOption = Annotated[
    str | None,
    typer.Option(
        "--provider", "--cli", help="Use this provider.", autocompletion=_complete_provider
    ),
]
ModelOption = Annotated[
    str | None, typer.Option(help="Use this model. Empty: the agent's default.")
]
EffortOption = Annotated[
    str | None, typer.Option(help="Use this effort. Empty: the agent's default.")
]


def resolve_agent(
    selector: Annotated[str, _SELECTOR],
    alias: Annotated[
        bool, typer.Option("--alias", help="Shorten a Claude model's name, as in opus.")
    ] = False,
    provider: ProviderOption = None,
    model: ModelOption = None,
    effort: EffortOption = None,
) -> None:
    """Print a stage's model, effort and provider, one `key=value` per line.

    A dispatch line follows with the worker's command, unless the stage would run natively.
    `fab agent STAGE -o yaml` prints the full resolution.

    Example:
      fab resolve-agent review --provider codex
    """
    config = load_config(find_project())
    profile = resolve_profile(config, selector, provider=provider, model=model, effort=effort)
    dispatch = describe_dispatch(config, profile)
    print(f"model={(alias and profile.model_alias) or profile.model}")
    if profile.effort:
        print(f"effort={profile.effort}")
    print(f"provider={profile.provider.name}")
    if dispatch:
        print(f"dispatch={dispatch['command']}")


def resolve_dispatch(
    selector: Annotated[
        str,
        typer.Argument(
            metavar="STAGE|ROLE", help="A stage, or one of the roles session, worker, review, fast."
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="yaml", help="Print the whole resolution."),
    ] = None,
    provider: ProviderOption = None,
    model: ModelOption = None,
    effort: EffortOption = None,
) -> None:
    """Print the agent and the mode (`rung`) that a stage would use. No project is needed.

    The YAML has a `dispatch` key unless the stage would run natively.

    Example:
      fab dispatch resolve apply -o yaml
    """
    from fab.agents.resolution import describe_selector, summarize_document

    if output not in (None, "yaml"):
        raise UsageError("--output takes only yaml")
    config = load_config(find_project())
    config = replace(config, root=config.root or Path.cwd())
    document = describe_selector(config, selector, provider, model, effort)
    if output:
        print(yaml.dump_document(document, indent=2), end="")
    else:
        for key, value in summarize_document(document).items():
            print(f"{key}: {value}")


class _ForwardingCommand(PlainCommand):
    """A command that stores the arguments after `--` in `ctx.args`, unparsed."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments before `--`; the parser would mix the rest in with them."""
        separator_index = args.index("--") if "--" in args else len(args)
        if extra_args := super().parse_args(ctx, args[:separator_index]):
            ctx.fail(f'unexpected argument "{extra_args[0]}"; those for the agent go after --')
        ctx.args = args[separator_index + 1 :]
        return []


def _start_agent(
    ctx: typer.Context,
    selector: Annotated[str | None, _SELECTOR] = None,
    provider: ProviderOption = None,
    model: ModelOption = None,
    effort: EffortOption = None,
    print_only: Annotated[bool, typer.Option("--print", "-p", help="Print the command.")] = False,
    template: Annotated[
        bool, typer.Option("--template", "-t", help="Print the command with its placeholders.")
    ] = False,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="yaml", help="Print the whole resolution."),
    ] = None,
    headless: Annotated[
        bool, typer.Option("--headless", help="Print the headless command instead.")
    ] = False,
    workers: Annotated[
        str | None,
        typer.Option(
            help="The provider of this session's workers.", autocompletion=_complete_provider
        ),
    ] = None,
    repo: Annotated[
        Path | None, typer.Option(help="Read the configuration of this repository.")
    ] = None,
) -> None:
    """Start the agent for a role or stage in this terminal, or print its command.

    The role is `default` unless you name one. With --provider and no role, the agent gets only the
    model and effort that you give. Arguments after -- go to the agent. No project is needed.

    Example:
      fab agent --workers codex -- --resume
      fab agent apply -o yaml
    """
    for is_invalid, message in (
        (output not in (None, "yaml"), "--output takes only yaml"),
        (output and (print_only or template), "--output excludes --print and --template"),
        (template and (model, effort) != (None, None), "--template excludes --model and --effort"),
        (headless and not (print_only or template or output), "--headless needs --print, -t or -o"),
    ):
        if is_invalid:
            raise UsageError(message)
    if repo and not repo.is_dir():
        raise FabError(f"--repo names {repo}, which is not a directory")
    config = load_config(Project(repo) if repo else find_project())
    profile = select_profile(config, selector, provider, model, effort)
    if output:
        print(
            yaml.dump_document(
                describe_resolution(config, selector, profile, ctx.args, headless=headless)
            ),
            end="",
        )
    elif template:
        print(profile.provider.get_command_template(headless=headless).strip())
    elif print_only:
        print(append_arguments(profile.build_command(headless=headless), ctx.args))
    else:
        exec_shell_command(
            append_arguments(profile.build_command(headless=False), ctx.args), workers
        )


agent_command = CommandEntry(_start_agent, cls=_ForwardingCommand)
