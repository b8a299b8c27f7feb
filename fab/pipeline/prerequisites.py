"""Checking the repository, the providers and the hosts before a run starts."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fab.agents.adapters.registry import has_cost_reporting
from fab.agents.modes import DispatchMode
from fab.agents.providers import get_executable
from fab.agents.roles import AgentProfile
from fab.config.cascade import Config
from fab.execution.escalation import resolve_advisor_profile
from fab.execution.isolation import check_editable_installs
from fab.execution.launcher import LOCAL_HOST, LaunchOptions, choose_mode
from fab.execution.options import RunOptions
from fab.execution.reviewer_selection import select_reviewers
from fab.execution.worker_pool import list_profiles
from fab.pipeline.intake_stage import needs_intake_worker
from fab.pipeline.planner import PlannedChange
from fab.project import Project
from fab.stage import Stage
from fab.worktrees.fast_forward import find_operation, list_edited_files
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.text import truncate_line


def check_repository(project: Project, revision: str) -> str:
    """Check that worktrees can be made from `revision`, and return its commit."""
    git = Git(project.root)
    if git.try_run("rev-parse", "--show-toplevel") is None:
        raise FabError(
            f"{project.root} is not in a git repository, so it can have no worktrees; "
            "run `git init` there, or add --in-place"
        )
    if (version := tuple(map(int, re.findall(r"\d+", git("version"))[:2]))) < (2, 38):
        found = ".".join(map(str, version))
        raise FabError(f"worktrees need git 2.38 or later, and this is {found}; upgrade git")
    if (commit := git.resolve_commit(revision)) is None:
        raise FabError(f"{revision} names no commit yet; commit once, or add --in-place")
    if project.prefix and not git("ls-tree", commit):
        raise FabError(
            f"the repository at {project.top_level} has no commit of {project.root}; "
            "commit it, run `git init` there, or add --in-place"
        )
    return commit


def check_isolation(project: Project, config: Config) -> None:
    """Refuse a configuration in which verification would test the checkout's code."""
    commands, setup = config.get("run.verify") or (), config.get("run.setup") or ""
    check_editable_installs(project.top_level, os.environ, commands=commands, setup=setup)


def list_warnings(project: Project, base: str, target: str) -> Iterator[str]:
    """Yield what will prevent a merge of work from `base` into the branch `target`, if any."""
    git = Git(project.root)
    config_path = "./fab/project/config.yaml"
    is_committed = git.try_run("cat-file", "-e", f"{base}:{config_path}") is not None
    if not is_committed and git.try_run("check-ignore", config_path) is None:
        yield "fab's own files are not committed; commit what `fab init` added before you merge"
    if target and (operation := find_operation(project, f"refs/heads/{target}")):
        yield f"{operation}; nothing lands until you finish or abort it"
    if target and (edited := list_edited_files(project, f"refs/heads/{target}")):
        yield (
            f"the checkout has uncommitted changes to {truncate_line(', '.join(edited), 200)}; a "
            "change that writes one of those files will not land"
        )


def check_verify_programs(project: Project, config: Config, *, in_place: bool) -> None:
    """Refuse a `run.verify` program that is missing, since no worker could fix that."""
    # A worktree does not have the checkout's virtual environment or its `node_modules/.bin`.
    directories = (Path(each).resolve() for each in os.get_exec_path())
    usable = (
        each for each in directories if in_place or not each.is_relative_to(project.top_level)
    )
    search_path = os.pathsep.join(map(str, usable))
    for command in config.get("run.verify") or ():
        program = get_executable(command)
        if (
            program
            and "/" not in program
            and not (shutil.which(program, path=search_path) or config.get("run.setup"))
        ):
            if shutil.which(program):
                raise FabError(
                    f"run.verify: `{program}` is installed only in the checkout, which a worktree "
                    "does not use; set run.setup to a command that installs it in each worktree"
                )
            raise FabError(
                f"run.verify: `{program}` was not found; install it, or correct the command"
            )


async def check_providers(
    project: Project,
    config: Config,
    plan: Sequence[PlannedChange],
    options: RunOptions,
    launch_options: LaunchOptions,
) -> bool:
    """Refuse a provider that is missing or cannot be budgeted. Return True if panes are needed."""
    stages = {stage for planned in plan if not planned.stop for stage in planned.stages}
    if not any(Stage.INTAKE in each.stages and needs_intake_worker(each.change) for each in plan):
        stages.discard(Stage.INTAKE)
    if Stage.REVIEW in stages:
        stages.add(Stage.APPLY)
    if Stage.APPLY in stages:
        check_verify_programs(project, config, in_place=options.in_place)
    programs: dict[str, AgentProfile] = {}
    needs_panes = False
    for stage in sorted(stages):
        escalated = list_profiles(config, stage, is_escalated=True) if stage == Stage.APPLY else []
        reviewers = select_reviewers(config) if stage == Stage.REVIEW else []
        profiles = [each for reviewer in reviewers for each in reviewer]
        if stage == Stage.APPLY:
            # Only its name is validated, since an advisor that fails does not stop a change.
            resolve_advisor_profile(config)
        for profile in (*(profiles or list_profiles(config, stage)), *escalated):
            mode, _ = await choose_mode(config, profile, launch_options, native=False)
            needs_panes |= mode is DispatchMode.PANE
            provider, command = (
                profile.provider,
                profile.build_command(headless=mode is not DispatchMode.PANE),
            )
            has_cost = mode is not DispatchMode.PANE and (
                provider.reports_cost or has_cost_reporting(command)
            )
            if options.budget_usd is not None and not has_cost:
                raise FabError(
                    f'--budget cannot be kept: provider "{provider.name}" reports no cost as a '
                    f"{mode} worker; use another, or set providers.{provider.name}.reports_cost "
                    "if its output holds total_cost_usd"
                )
            if program := get_executable(command):
                programs.setdefault(program, profile)
    for host in options.hosts or [LOCAL_HOST]:
        await _check_host(project, config, host, programs)
    return needs_panes


async def _check_host(
    project: Project, config: Config, host: str, programs: Mapping[str, AgentProfile]
) -> None:
    if host != LOCAL_HOST:
        from fab.execution.host_config import find_host_problems, get_host

        if programs and (
            problems := await find_host_problems(get_host(config, host), list(programs))
        ):
            raise FabError(f"host {host} is not ready: {'; '.join(problems)}")
        return
    for program, profile in programs.items():
        # One inside the repository may be made by run.setup.
        is_built = "/" in program and not os.path.isabs(program) and config.get("run.setup")
        if not is_built and not shutil.which(project.root / program if "/" in program else program):
            raise FabError(
                f'provider "{profile.provider.name}" is not installed: `{program}` was not found; '
                "install it, or choose another with `fab config set agent.workers NAME`"
            )
