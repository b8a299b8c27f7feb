"""The launch of a remote attempt: upload the history, save the record, then start in one call.

A launch that is killed before the record is saved has started nothing. After that, the attempt is
found on the host by its token, or is cancelled there.
"""

import os
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO

from anyio import to_thread

from supervisor.dispatch_paths import DISPATCH_DIR, Dispatch
from supervisor.errors import FabError
from supervisor.hosts.cached_status import CachedHostStatus
from supervisor.hosts.client import HostClient, build_write_command, get_host_client
from supervisor.hosts.collector import AttemptCollector
from supervisor.hosts.errors import HostUnreachableError
from supervisor.hosts.ignored_sources import read_ignored_sources
from supervisor.hosts.status_report import HEARTBEAT_INTERVAL_S, build_unreachable_report
from supervisor.hosts.tree_upload import TreeSnapshot, take_tree_snapshot
from supervisor.record import AttemptRecord
from supervisor.state import Liveness
from supervisor.wrapper import build_wrapper_variables


async def launch_headless(
    dispatch: Dispatch, record: AttemptRecord, worker_command: str
) -> AttemptRecord:
    """Run `worker_command` on the host of `record`, directly or as a Slurm job."""
    interval_s = (
        min(HEARTBEAT_INTERVAL_S, max(1, record.stall_timeout_s // 4))
        if record.stall_timeout_s
        else HEARTBEAT_INTERVAL_S
    )
    timeouts = f"{record.stall_timeout_s} {interval_s} {record.timeout_s}"
    watchdog = f'sh "$FAB__HOST" run_watchdog {record.token} {timeouts}'
    variables = build_wrapper_variables(record, "", watchdog) | {"FAB__INTERVAL": str(interval_s)}
    variables["FAB__COMMAND"] = worker_command
    options = record.host_spec.sbatch_options
    command = ("spawn_runner",) if options is None else ("submit_job", *options)
    prompt = build_write_command('"$attempt/run-prompt.md"', dispatch.prompt_path.read_bytes())
    return await launch_remote(dispatch, record, variables, prompt, command)


async def launch_remote(
    dispatch: Dispatch,
    record: AttemptRecord,
    variables: Mapping[str, str],
    script: bytes,
    command: Sequence[str] = (),
    on_started: Callable[[AttemptRecord, str], Awaitable[AttemptRecord]] | None = None,
) -> AttemptRecord:
    """Check out the tree on the host, then run `script` and the subcommand `command` there.

    `variables` are exported to the worker, and `on_started` receives the output of `command`. If
    the host rejects the launch, the attempt is removed. If the connection is lost after the record
    is saved, the record is kept, and the next poll shows whether the worker started.
    """
    host_spec = record.host_spec
    client = get_host_client(host_spec)
    snapshot = await to_thread.run_sync(_take_snapshot, dispatch)
    await _send_history(client, snapshot)

    name = f"{dispatch.change}-{dispatch.stage}-{record.token}"
    directory = f"{host_spec.root}/{snapshot.project}/{name}"
    location = replace(
        record.location, tree=snapshot.tree, prefix=snapshot.prefix, directory=directory
    )
    collector = AttemptCollector(dispatch, record := replace(record, location=location))
    result_path = str(dispatch.tree_result_path.relative_to(dispatch.root))
    forwarded = {
        name: os.environ[name] for name in host_spec.forwarded_variables if name in os.environ
    } | {
        "FAB_WORKER_CHANGE": dispatch.change,
        "FAB_WORKER_STAGE": dispatch.base_stage,
    }
    exports = "".join(
        f"export {key}={shlex.quote(value)}\n" for key, value in {**forwarded, **variables}.items()
    )
    exports += 'export FAB_WORKER_RESULT="$attempt/stored-result"\n'
    script += build_write_command('"$attempt/settings"', os.fsencode(exports))
    head = snapshot.head or "ref: refs/heads/unborn"
    arguments = (
        record.token,
        snapshot.project,
        name,
        snapshot.prefix,
        result_path,
        head,
        snapshot.tree,
    )

    async with collector.lock_attempt():
        status = CachedHostStatus(record.token, snapshot.tree, Liveness.ALIVE, "starting")
        status.save_status(dispatch)
        dispatch.save_record(record)
        try:
            output = await _upload_tree(
                collector, snapshot, script, ("start_attempt", *arguments), command
            )
            record = await on_started(record, output) if on_started else record
            replace(
                status, detail="" if host_spec.sbatch_options is None else "pending"
            ).save_status(dispatch)
        except HostUnreachableError as error:
            collector.save_liveness(build_unreachable_report(error))
        except Exception:
            # sbatch can fail and yet have queued the job, so the attempt is terminated on the host.
            with suppress(FabError):
                await collector.terminate()
                for path in (
                    dispatch.record_path,
                    dispatch.exit_path,
                    dispatch.termination_reason_path,
                ):
                    path.unlink(missing_ok=True)
            raise
    return record


async def sync_remote_tree(collector: AttemptCollector, script: bytes) -> None:
    """Exchange edits with an idle worker, then run `script`. Requires the host lock."""
    await collector.download_edits(collector.cached_status.result_checksum)
    if collector.cached_status.is_finalized:
        raise FabError(collector.cached_status.detail)
    snapshot = await to_thread.run_sync(_take_snapshot, collector.dispatch)
    await _send_history(collector.client, snapshot)
    await _upload_tree(
        collector, snapshot, script, ("refresh_tree", collector.token, snapshot.head, snapshot.tree)
    )
    replace(collector.cached_status, base_tree=snapshot.tree).save_status(collector.dispatch)


def _take_snapshot(dispatch: Dispatch) -> TreeSnapshot:
    # The worker needs the intake and the plan, also in a repository that ignores `fab/`.
    documents = dispatch.root.glob(f"fab/changes/??????-{dispatch.change}-*/*.md")
    return take_tree_snapshot(dispatch.root, read_ignored_sources(dispatch), documents)


async def _send_history(client: HostClient, snapshot: TreeSnapshot) -> None:
    """Upload the missing history. Calls are serialized, so later ones have nothing to send."""
    async with client.locks[snapshot.project]:
        tips = (
            await client.call_for_text("list_tips", snapshot.project, snapshot.hash_algorithm)
        ).split()
        if snapshot.head and snapshot.head not in tips:
            with TemporaryFile() as pack:
                await to_thread.run_sync(snapshot.pack_history, tips, pack)
                arguments = (snapshot.project, snapshot.head, *snapshot.shallow)
                await client.call_for_text("store_history", *arguments, stdin=pack)


async def _upload_tree(
    collector: AttemptCollector,
    snapshot: TreeSnapshot,
    script: bytes,
    subcommand: Sequence[str],
    trailing_arguments: Sequence[str] = (),
) -> str:
    """Run `subcommand` on `script` and the uncommitted edits. A ref protects the tree from gc."""
    script += _build_context_files_script(collector.dispatch)

    def write_upload(file: IO[bytes]) -> int:
        snapshot.git("update-ref", collector.base_ref, snapshot.tree)
        file.write(script)
        snapshot.pack_edits(file)
        return os.fstat(file.fileno()).st_size

    with TemporaryFile() as upload:
        size = await to_thread.run_sync(write_upload, upload)
        return await collector.client.call_for_text(
            *subcommand, size, len(script), *trailing_arguments, stdin=upload
        )


def _build_context_files_script(dispatch: Dispatch) -> bytes:
    """Return commands that write the prompts and other stages' results, which git ignores."""
    directory = f"{DISPATCH_DIR}/{dispatch.change}"
    paths = {*dispatch.dir.glob("*.md"), *dispatch.dir.glob("*-result.yaml")}
    commands = [
        f"mkdir -p {directory}\n".encode(),
        build_write_command(f"{DISPATCH_DIR}/.gitignore", b"*\n"),
    ]
    for path in paths - {dispatch.result_path}:
        with suppress(FileNotFoundError):
            commands.append(
                build_write_command(shlex.quote(f"{directory}/{path.name}"), path.read_bytes())
            )
    return b"".join(commands)
