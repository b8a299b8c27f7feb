"""Opening a change's conversation for the user. Every function blocks."""

import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fab.agents.command import append_arguments
from fab.agents.roles import resolve_profile
from fab.agents.stream import StreamReader
from fab.change.resolve import Change
from fab.config.cascade import Config, load_config
from fab.execution.isolation import build_environment
from fab.pipeline.steering import release_change
from fab.run_state.model import WaitReason
from fab.run_state.requests import RequestKind, submit_request
from fab.run_state.store import RunStateStore, read_run_state
from fab.run_state.transitions import WaitChanged
from fab.sandbox.policies import build_local_policy
from fab.stage import Stage
from fab.worktrees.managed import Worktree
from supervisor import attempt_archive
from supervisor.dispatch_paths import Dispatch, list_dispatches
from supervisor.errors import FabError
from supervisor.observe import read_observation
from supervisor.sandbox.lifecycle import finish_sandbox, prepare_sandbox
from supervisor.state import Liveness
from supervisor.system.environment import build_worker_environment

_ATTACHED = WaitReason("`fab attach` has its conversation open", needs_user=True)


def attach_to_change(change: Change, stage: Stage | None, notify: Callable[[str], None]) -> int:
    """Run the agent of `stage` on this terminal, in the sandbox, and return its exit code.

    The default `stage` is the one at which `change` has stopped, or else apply.
    """
    project = change.project
    state, tree = read_run_state(project, change.id), Worktree(project, change.name)
    if not (tree.exists or state.is_in_place):
        cause = "has landed" if state.merge_commit else f"has not begun; run `fab run {change.id}`"
        raise FabError(f"{change.id} has no worktree to attach to, because it {cause}")
    root = tree.project.root if tree.exists else project.root
    dispatches = {each.stage: each for each in list_dispatches(root, change.id)}
    preferred = [stage] if stage else [state.stop and state.stop.stage, Stage.APPLY, *dispatches]
    if not (dispatch := next((dispatches[key] for key in preferred if key in dispatches), None)):
        raise FabError(f"{change.id} has had no {stage or 'stage'} worker, so no conversation")
    _require_no_worker(dispatch)
    with _hold_claim(change):
        _require_no_worker(dispatch)
        config = load_config(project)
        command, session = (
            _build_command(config, dispatch, notify),
            Dispatch(root, change.id, "attach"),
        )
        if tree.exists:
            attempt_archive.create_dispatch_directories(session)
            policy = build_local_policy(session, config, command)
            command = prepare_sandbox(session, policy, command)
        environment = build_worker_environment(build_environment(tree) if tree.exists else {})
        # Ctrl-C is for the agent. Unlike SIG_IGN, a handler is not inherited.
        previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            return subprocess.call(["/bin/sh", "-c", command], cwd=root, env=environment)
        finally:
            signal.signal(signal.SIGINT, previous_handler)
            for name, ref in finish_sandbox(session).items():
                notify(f"{name} stayed in the sandbox; it is saved as {ref}")


def _require_no_worker(dispatch: Dispatch) -> None:
    key = dispatch.change
    for each in filter(None, map(read_observation, list_dispatches(dispatch.root, key))):
        is_open_pane = each.record.pane and each.liveness_report.liveness is not Liveness.GONE
        if each.is_running or is_open_pane:
            raise FabError(
                f"{key} has a live {each.dispatch.stage} worker ({each.record.label}), which a "
                f"second session would race with; use `fab message {key} TEXT`, or first run "
                f"`fab queue cancel {key}`"
            )


@contextmanager
def _hold_claim(change: Change) -> Iterator[None]:
    """Keep runs from starting a worker. A run in which `change` has stopped lends its claim."""
    state = read_run_state(change.project, change.id)
    if has_other_owner := state.has_live_owner:
        is_attached = state.wait_reason == _ATTACHED
        if is_attached or not state.stop:
            remedy = "exit that session" if is_attached else f"run `fab queue cancel {change.id}`"
            holder = "is attached elsewhere" if is_attached else "is under way in a live run"
            raise FabError(f"{change.id} {holder}; first {remedy}")
        release_change(change)
    store = RunStateStore(change.project, change.id, change.name)
    try:
        store.commit_transition(WaitChanged(_ATTACHED))
        yield
    finally:
        store.release_claim()
        if has_other_owner:
            submit_request(change.project, change.id, RequestKind.RESUME)


def _build_command(config: Config, dispatch: Dispatch, notify: Callable[[str], None]) -> str:
    record = dispatch.load_record()
    assert record
    if record.host:
        raise FabError(f"the conversation of {dispatch} is on the host {record.host}, not here")
    provider, model = record.metadata.provider or None, record.metadata.model or None
    profile = resolve_profile(config, dispatch.stage, provider=provider, model=model)
    command, stream = profile.build_command(headless=False), StreamReader(dispatch.log_path)
    if not (adapter := stream.read_new_events().adapter):
        notify(f"the {dispatch.stage} worker recorded no conversation, so this is a new one")
        return command
    return append_arguments(
        command, adapter.get_resume_arguments(stream.conversation_id, headless=False)
    )
