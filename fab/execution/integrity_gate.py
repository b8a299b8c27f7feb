"""The gate around verification that keeps a change from passing by weakening the tests."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent

from anyio import to_thread

from fab.change.markdown import read_document
from fab.change.resolve import STATE_FILES
from fab.change.status import read_status
from fab.execution.context import ChangeContext
from fab.execution.diff_scan import scan_diff
from fab.execution.isolation import check_editable_installs
from fab.execution.section_context import format_list
from fab.execution.stage_inputs import INTAKE, PLAN
from fab.execution.user_commands import CommandFailure, list_verification_commands
from fab.execution.verification_gate import check_verification
from fab.integrity import overlays
from fab.integrity.declarations import find_declarations
from fab.integrity.diff import FileDiff, read_diff
from fab.integrity.path_kinds import is_test_path
from fab.integrity.secret_scan import EXEMPTION
from fab.integrity.weakening import find_weakening
from fab.run_state.decisions import GateFailure
from fab.run_state.model import IntegrityReport
from fab.run_state.transitions import IntegrityChecked
from fab.worktrees import objects
from fab.worktrees.in_place import is_content_revision
from fab.worktrees.managed import Worktree
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.text import truncate_line

_MAX_OUTPUT_LENGTH = 6000
_MAX_LISTED_PATHS = 100


@dataclass(frozen=True)
class _Work:
    """The difference from `base` to `snapshot`. `parent` is the parent of overlay commits."""

    git: Git
    base: str
    snapshot: str
    parent: str
    file_diffs: list[FileDiff]


async def check_work(context: ChangeContext, snapshot: str) -> GateFailure | None:
    """Scan for secrets, verify, and check the tests. `snapshot` is empty in place.

    The scan comes first, because the output of a failed verification could quote a secret.
    """
    context.commit_transition(IntegrityChecked(None))
    work = await to_thread.run_sync(_read_work, context, snapshot)
    if work and (
        findings := await to_thread.run_sync(
            scan_diff, context, work.git, work.base, work.file_diffs
        )
    ):
        return _describe_secrets(findings)
    if failure := await check_verification(context, snapshot):
        return failure
    if snapshot and context.state.verified_snapshot != snapshot:
        work = await to_thread.run_sync(_read_work, context, context.state.verified_snapshot)
    if work is None:
        return None
    warnings = await to_thread.run_sync(find_weakening, work.file_diffs)
    report = IntegrityReport(snapshot=work.snapshot, warnings=tuple(map(_format_line, warnings)))
    outcome = await _check_base_tests(context, work, report)
    if isinstance(outcome, GateFailure):
        return outcome
    if read_status(context.change).change_type == "fix":
        outcome = await _check_regression_tests(context, work, outcome)
    context.commit_transition(IntegrityChecked(outcome))
    return None


async def check_secrets(context: ChangeContext, snapshot: str) -> GateFailure | None:
    """Scan work that `check_work` does not see for secrets. `snapshot` is empty in place."""
    if not (work := await to_thread.run_sync(_read_work, context, snapshot)):
        return None
    findings = await to_thread.run_sync(scan_diff, context, work.git, work.base, work.file_diffs)
    return _describe_secrets(findings) if findings else None


def _read_work(context: ChangeContext, snapshot: str) -> _Work | None:
    """Return None in place if git cannot tell what this change did."""
    tree, revision = context.tree, context.state.base_revision
    if isinstance(tree, Worktree):
        git, base, parent = tree.repository, tree.branch.base, tree.branch.base
    elif tree.by_content and revision and is_content_revision(revision):
        git, snapshot = objects.open_repository(tree.project), tree.capture()
        base, _, parent = revision.partition(" ")
    else:
        return None
    changes = f"{context.run.project.prefix}fab/changes/"
    own_directory = f"{changes}{context.change.name}/"
    # Apply cannot correct these files.
    names = {*STATE_FILES, INTAKE, *context.state.synced_digests} - {PLAN}
    read_only_paths = {own_directory + name for name in names}
    file_diffs = [
        each
        for each in read_diff(git, base, snapshot)
        if not each.path.startswith(changes)
        or (each.path.startswith(own_directory) and each.path not in read_only_paths)
    ]
    return _Work(git, base, snapshot, parent, file_diffs)


async def _check_base_tests(
    context: ChangeContext, work: _Work, report: IntegrityReport
) -> IntegrityReport | GateFailure:
    """Verify the change's source with the base's version of the tests that it edits."""
    if not (edited := overlays.list_edited_tests(work.file_diffs)):
        return report
    plan = read_document(context.change.plan_path)
    entries = find_declarations(plan, {p for each in edited for p in (each.old_path, each.path)})
    reasons = {each.old_path: entries.get(each.old_path, entries.get(each.path)) for each in edited}
    listed = list(reasons.items())[:_MAX_LISTED_PATHS]
    report = report.replace_fields(
        edited_tests={_format_line(path): _format_line(reason or "") for path, reason in listed}
    )
    commands = await _list_safe_commands(context)
    removed = overlays.list_unreferenced_tests(work.file_diffs, commands)
    new_paths = (each.new_path for each in work.file_diffs if each.new_path != each.old_path)
    new_names = [os.path.basename(path) for path in new_paths if is_test_path(path)]

    async def verify_overlay(
        restored: Sequence[FileDiff], removed_paths: Sequence[str], is_alone: bool = False
    ) -> CommandFailure | None:
        arguments = (work.git, work.base, work.snapshot, restored, removed_paths)
        tree = await to_thread.run_sync(overlays.restore_base_tests, *arguments)
        while failure := await _verify_tree(context, work, tree, commands, is_alone):
            # A command of the plan may select a test that only the change has.
            is_from_plan = failure.command not in (context.run.config.get("run.verify") or ())
            if not (is_from_plan and failure.command in commands):
                break
            # One that names a new file fails on the base in any case, which proves nothing.
            if any(name in failure.command for name in new_names):
                break
            if not await _verify_tree(context, work, work.base, [failure.command]):
                break
            commands.remove(failure.command)
        return failure

    if commands:
        context.emit_event("verifying", "verifying with the base's tests", stage="apply")
    failure = await verify_overlay(edited, removed) if commands else None
    if failure and (undeclared := [each for each in edited if not reasons[each.old_path]]):
        # A declared test may need a new helper. Running alone also rules out a flaky failure.
        renamed = {each.new_path for each in undeclared}.intersection(removed)
        is_all = len(undeclared) == len(edited)
        remaining = await verify_overlay(undeclared, removed if is_all else list(renamed), True)
        if remaining and await _is_clean_checkout_usable(context, work, commands):
            return _describe_undeclared([each.old_path for each in undeclared], remaining)
        if remaining:
            # The change's own tests fail in a clean checkout too, so nothing can be concluded.
            return report.replace_fields(base_tests_output=_format_output(remaining))
        failure = None if is_all else failure
    if not commands:
        return report
    return report.replace_fields(
        base_tests="fail" if failure else "pass", base_tests_output=_format_output(failure)
    )


async def _is_clean_checkout_usable(
    context: ChangeContext, work: _Work, commands: Sequence[str]
) -> bool:
    """Return True if a failure of `commands` in a clean checkout is evidence about the change.

    False waives the check, so a flaky failure of `work.snapshot` must not be enough for it.
    """
    if not (failure := await _verify_tree(context, work, work.snapshot, commands)):
        return True
    is_configured = failure.command in (context.run.config.get("run.verify") or ())
    has_base_commit = isinstance(context.tree, Worktree)
    if is_configured and has_base_commit and not await context.run.verifier.verify_base(work.base):
        return True
    return not await _verify_tree(context, work, work.snapshot, commands, is_alone=True)


async def _check_regression_tests(
    context: ChangeContext, work: _Work, report: IntegrityReport
) -> IntegrityReport:
    """Verify the base's source with the tests of a fix, which is expected to fail."""
    if not any(each.added_lines and is_test_path(each.path) for each in work.file_diffs):
        return report.replace_fields(regression="absent")
    if not (commands := await _list_safe_commands(context)):
        return report.replace_fields(regression="unknown")
    context.emit_event("verifying", "verifying that the new tests fail on the base", stage="apply")
    arguments = (work.git, work.base, work.snapshot, work.file_diffs)
    tree = await to_thread.run_sync(overlays.add_new_tests, *arguments)
    failure = await _verify_tree(context, work, tree, commands)
    is_setup_failure = failure and failure.command not in commands
    return report.replace_fields(
        regression="unknown" if is_setup_failure else "fail" if failure else "pass",
        regression_output=_format_output(failure),
    )


async def _list_safe_commands(context: ChangeContext) -> list[str]:
    """Return the verification commands, or none if they must not run in a scratch worktree."""
    run = context.run
    commands = list_verification_commands(context.change, run.config)
    if isinstance(context.tree, Worktree) or not commands:
        return commands
    if not run.is_unattended:
        return []
    setup, checkout = run.config.get("run.setup") or "", run.project.top_level
    try:
        await to_thread.run_sync(
            lambda: check_editable_installs(checkout, os.environ, commands=commands, setup=setup)
        )
    except FabError:
        return []
    return commands


async def _verify_tree(
    context: ChangeContext, work: _Work, tree: str, commands: Sequence[str], is_alone: bool = False
) -> CommandFailure | None:
    arguments = (work.git, f"{tree}^{{tree}}", work.parent.split(), "Check test integrity\n")
    commit = await to_thread.run_sync(objects.create_commit, *arguments)
    # Tests can hang on source that they were not written for, as with a fix for an infinite loop.
    return await context.run.verifier.verify_commit(
        commit, commands, is_alone=is_alone, may_hang=tree != work.snapshot
    )


def _describe_secrets(findings: Sequence[str]) -> GateFailure:
    detail = (
        "These added lines contain a likely secret. Remove each one, and read the value from the "
        "environment or use an obvious placeholder. Do not quote it in the plan or the result. "
        f"Only if a value is not a real credential, add a comment with `{EXEMPTION}` to its "
        f"line; the reviewer is told.\n\n{format_list(map(_format_line, findings[:50]))}"
    )
    return GateFailure(_format_line(f"a likely secret is in {', '.join(findings)}"), detail)


def _describe_undeclared(paths: Sequence[str], failure: CommandFailure) -> GateFailure:
    entries = (f"`{_format_line(path)}`: {{reason}}" for path in paths[:_MAX_LISTED_PATHS])
    detail = (
        "You edited or deleted existing tests, and verification fails with their original "
        "version, so the change alters tested behaviour. If the intake does not require that, "
        "restore the tests and fix the code. If it does, list each such file in `plan.md`, with a "
        f"reason that follows from the intake:\n\n    ## Test Changes\n\n"
        f"{indent(format_list(entries), '    ')}\n\n"
        f"With the original tests:\n\n{indent(_format_output(failure), '    ')}"
    )
    reason = f"the plan does not declare the altered tests in {', '.join(paths)}"
    return GateFailure(_format_line(reason), detail)


def _format_output(failure: CommandFailure | None) -> str:
    return f"{failure}\n{failure.output[-_MAX_OUTPUT_LENGTH:]}".strip() if failure else ""


def _format_line(text: str) -> str:
    """Return `text` as one line that JSON can store, even if a path in it is not UTF-8."""
    return truncate_line(text.encode(errors="replace").decode(), 400)
