"""Every top-level command, with the summary that `fab --help` shows without importing it."""

from typing import Annotated

import typer

from fab.cli.help_sections import HELP_SECTIONS
from fab.cli.lazy_group import CommandEntry, CommandGroup


def _create_entry(target: str, summary: str, *, hidden: bool = False) -> CommandEntry:
    return CommandEntry(f"fab.cli.{target}", summary, hidden)


root_group = CommandGroup(
    "Take software changes through fab-kit's pipeline with AI coding agents.\n\n"
    "Example:\n  fab demo\n  fab add --from todo.md\n  fab run --all --land --watch --detach",
    {
        "add": _create_entry(
            "add:add_requests", "Add changes from sentences, a list or GitHub issues."
        ),
        "agent": _create_entry(
            "agent:agent_command", "Start or print the agent command for a role or stage."
        ),
        "approve": _create_entry("approve:approve_landing", "Allow a finished change to land."),
        "arc": _create_entry("arc:group", "Group changes under one outcome, and follow it."),
        "attach": _create_entry(
            "message:attach_to_change", "Open a change's conversation in its worktree."
        ),
        "audit": _create_entry("audit:run_audit", "Check evidence, landed commits and leftovers."),
        "batch": _create_entry("batch:group", "Create, open or archive several changes at once."),
        "bus": _create_entry("bus:group", "Pass results between agents through files."),
        "change": _create_entry("change:group", "Create, list, select and archive changes."),
        "clean": _create_entry(
            "clean:clean_landed_changes", "Remove what landed changes left, and archive them."
        ),
        "completion": _create_entry(
            "completion:print_completion", "Print a shell's completion script."
        ),
        "config": _create_entry("config:group", "Inspect and edit the configuration."),
        "demo": _create_entry(
            "demo:run_demo", "Run the pipeline on a sample repository with a scripted agent."
        ),
        "diff": _create_entry("diff:show_diff", "Print the reviewed diff of a change."),
        "dispatch": _create_entry(
            "dispatch:group", "Start, monitor and kill the worker of one stage."
        ),
        "docs-index": _create_entry(
            "memory:index_docs", "Regenerate or check the indexes of the documentation roots."
        ),
        "doctor": _create_entry(
            "workspace:check_machine", "Check that this machine has what fab needs."
        ),
        "events": _create_entry(
            "view:print_events", "Print or follow the events of runs, as JSON Lines."
        ),
        "fab-help": _create_entry("workspace:show_workflow", "Show the workflow and its skills."),
        "guard": _create_entry("guard:group", "Block destructive commands until a user approves."),
        "help": _create_entry("meta_commands:show_help", "Show the help of a command."),
        "help-dump": _create_entry(
            "meta_commands:dump_help", "Print the command tree as JSON.", hidden=True
        ),
        "impact": _create_entry(
            "ship:print_impact", "Count the lines that differ between two revisions."
        ),
        "init": _create_entry("workspace:initialize_repository", "Set up this repository for fab."),
        "kit-path": _create_entry(
            "meta_commands:print_kit_path", "Print the directory of the kit."
        ),
        "lessons": _create_entry("lessons:group", "Show and manage the fixes of failed gates."),
        "log": _create_entry("log:group", "Add an event to a change's history."),
        "map": _create_entry("map:group", "Show which files depend on a file or a change."),
        "mcp": _create_entry("mcp:group", "Serve fab's tools to an agent, over MCP."),
        "memory-index": _create_entry(
            "memory:index_memory", "Regenerate or check docs/memory indexes."
        ),
        "message": _create_entry("message:send_message", "Send text to the worker of a change."),
        "migrations-status": _create_entry("workspace:list_migrations", "List pending migrations."),
        "operator": _create_entry(
            "operator:group", "Coordinate agents across panes and repositories."
        ),
        "pane": _create_entry("pane:group", "Inspect tmux panes and send input to their agents."),
        "pause": _create_entry(
            "pause:group", "List and answer the questions that workers have asked."
        ),
        "pr-meta": _create_entry("ship:print_pr_meta", "Print the Meta section of a pull request."),
        "pr-sync": _create_entry("ship:sync_pr_meta", "Update the Meta section of a pull request."),
        "preflight": _create_entry(
            "preflight:run_preflight", "Check the project and show a change's state."
        ),
        "queue": _create_entry("queue:group", "List, retry, cancel, pause and reorder changes."),
        "report": _create_entry(
            "view:write_report", "Report what recent runs changed, and what needs input."
        ),
        "resolve": _create_entry(
            "resolve:resolve_reference", "Resolve a change reference to an id, path or pane."
        ),
        "resolve-agent": _create_entry(
            "agent:resolve_agent", "Print a stage's model and provider."
        ),
        "revise": _create_entry("queue:revise_change", "Send a change back with a correction."),
        "run": _create_entry("run:run_changes", "Run changes through the pipeline, in parallel."),
        "score": _create_entry(
            "score:score_intake", "Score an intake's assumptions, or check the gate."
        ),
        "serve": _create_entry(
            "serve:serve_requests", "Run commands that a program sends as JSON lines.", hidden=True
        ),
        "setup": _create_entry("setup:group", "Choose providers and modes, or check the setup."),
        "shell-init": _create_entry(
            "completion:print_completion", "Print a shell's completion script."
        ),
        "skill": _create_entry(
            "meta_commands:print_skill", "Print a one-page usage guide for an agent."
        ),
        "stats": _create_entry("stats:show_stats", "Show pass rates, time and cost of past runs."),
        "status": _create_entry("status:group", "Read and change the state of a change."),
        "sync": _create_entry(
            "workspace:sync_repository", "Deploy the kit's skills into this repository."
        ),
        "top": _create_entry(
            "view:show_top", "Monitor every change, with those that need input first."
        ),
        "update": _create_entry("workspace:update_fab", "Upgrade fab itself."),
        "upgrade-repo": _create_entry(
            "workspace:upgrade_repository", "Upgrade this repository to the installed fab."
        ),
        "verify": _create_entry("verify:verify_change", "Run a change's verification commands."),
        "web": _create_entry("web:serve_web", "Serve a page for review and approval."),
        "write-set": _create_entry(
            "write_set:group", "Check whether two changes touch the same files."
        ),
    },
    HELP_SECTIONS,
)


@root_group.set_callback
def _handle_root_options(
    ctx: typer.Context,
    version: Annotated[bool, typer.Option("--version", "-v", help="Print the version.")] = False,
) -> None:
    if version:
        from fab.cli.version import print_version

        print_version()
        raise typer.Exit
    if ctx.invoked_subcommand is None:
        print(ctx.get_help())
