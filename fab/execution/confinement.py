"""Applying the sandbox to a run's workers, and reporting what they did inside or without it."""

from dataclasses import replace

from anyio import to_thread

from fab.change.bypasses import BypassKind, record_run_bypass
from fab.execution.context import ChangeContext
from fab.run_state.model import Stop, StopCode
from fab.sandbox.denials import explain_denied_write
from fab.sandbox.outside_changes import list_outside_changes, save_fingerprint
from fab.sandbox.policies import build_host_policy, build_local_policy
from fab.worktrees.managed import Worktree
from fab.worktrees.saved_work import format_recovery
from supervisor import attempt_archive
from supervisor.dispatch_paths import Dispatch
from supervisor.sandbox.lifecycle import finish_sandbox, refresh_sandbox
from supervisor.sandbox.policy import Access, Backend, SandboxPolicy
from supervisor.text import truncate_line
from supervisor.workers.base import LaunchRequest

_FINGERPRINT_SUFFIX = ".fingerprint"


async def confine_worker(
    context: ChangeContext, dispatch: Dispatch, request: LaunchRequest
) -> LaunchRequest:
    """Return `request` with its sandbox. `fab dispatch run` in the user's own tree has none."""
    config, is_in_worktree = context.run.config, isinstance(context.tree, Worktree)
    if not (context.run.is_unattended or is_in_worktree):
        return request

    def select_local_policy() -> SandboxPolicy:
        policy = build_local_policy(dispatch, config, request.command)
        path = context.worker.read_only_path if context.worker else None
        # Landlock cannot protect one file of a writable directory.
        if path and (path.is_dir() or (path.exists() and policy.backend is Backend.BUBBLEWRAP)):
            rules = {**policy.rules, path: Access.READ, dispatch.tree_dir: Access.WRITE}
            policy = replace(policy, rules=rules)
        if policy.backend is Backend.NONE and is_in_worktree:
            attempt_archive.create_dispatch_directories(dispatch)
            save_fingerprint(context.run.project, dispatch.get_file_path(_FINGERPRINT_SUFFIX))
        elif request.pane is not None:
            refresh_sandbox(dispatch, policy)
        return policy

    if request.host:
        policy = build_host_policy(config, request.command)
    else:
        policy = await to_thread.run_sync(select_local_policy)
    if policy.backend is Backend.NONE:
        detail = f"workers ran with no sandbox (run.sandbox: {config.get('run.sandbox')})"
        arguments = (BypassKind.NO_SANDBOX, detail, context.run.options.reason)
        await to_thread.run_sync(record_run_bypass, context.change, *arguments)
    return replace(request, sandbox=policy)


async def collect_worker_effects(context: ChangeContext, dispatch: Dispatch, is_pane: bool) -> None:
    """Import the commits of the worker that has ended, and report its other effects."""
    fingerprint_path = dispatch.get_file_path(_FINGERPRINT_SUFFIX)
    saved, changes = await to_thread.run_sync(
        lambda: (
            finish_sandbox(dispatch, is_running=is_pane),
            list_outside_changes(context.run.project, fingerprint_path),
        )
    )
    for ref, name in {ref: name for name, ref in reversed(saved.items())}.items():
        message = (
            f"the worker's {name} stayed in its sandbox; it is saved as {format_recovery(ref)}"
        )
        context.emit_event("notice", message)
    if changes:
        message = (
            f"while {dispatch.stage} ran with no sandbox, "
            f"{truncate_line('; '.join(changes), 600)}. Unless you did that, a worker did"
        )
        context.emit_event("warning", message, stage=dispatch.stage, paths=changes[:100])


def explain_stop(context: ChangeContext, stop: Stop) -> Stop:
    """Return `stop`, with the write that the sandbox denied to its failed worker, if any."""
    if stop.code is StopCode.WORKER and stop.stage:
        dispatch = context.get_dispatch(stop.stage)
        if explanation := explain_denied_write(dispatch, stop.evidence):
            return stop.replace_fields(reason=f"{stop.reason} ({explanation})")
    return stop
