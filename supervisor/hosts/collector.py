"""Collection of a remote attempt: its log, its edits, its result and, last, its exit code.

Any number of processes may collect concurrently, and any may be killed. They serialize on the host
lock, which a launch also holds. So a holder that finds no claim on the host may cancel the attempt.
"""

import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError, LivenessUnknownError
from supervisor.git import Git
from supervisor.hosts.cached_status import CachedHostStatus, read_cached_status
from supervisor.hosts.client import get_host_client
from supervisor.hosts.collected_output import CollectedOutput, unpack_output
from supervisor.hosts.errors import HostUnreachableError
from supervisor.hosts.ignored_sources import record_ignored_sources
from supervisor.hosts.job_control import cancel_job, poll_host
from supervisor.hosts.monitor import PollResult, get_host_monitor
from supervisor.hosts.status_report import (
    AttemptAssessment,
    HostReport,
    RemoteProcessState,
    assess_report,
    build_unreachable_report,
)
from supervisor.hosts.tree_apply import TreeApplyResult, apply_remote_edits
from supervisor.record import AttemptRecord
from supervisor.source_files import SOURCE_PATTERN
from supervisor.state import Liveness, LivenessReport
from supervisor.storage import files
from supervisor.system.watcher import lock_file_async
from supervisor.text import truncate_line

# The exit code of an attempt that succeeded on its host, but whose edits were not all applied.
NOT_APPLIED_EXIT_CODE = 75

_LOCK_TIMEOUT_S = 600.0
_GONE = AttemptAssessment(LivenessReport(Liveness.GONE))


class AttemptCollector:
    """The collector of the remote attempt that `record` describes."""

    def __init__(self, dispatch: Dispatch, record: AttemptRecord) -> None:
        self.dispatch, self.record, self.token = dispatch, record, record.process_token
        self.host_spec = record.host_spec
        self.client, self.monitor = (
            get_host_client(self.host_spec),
            get_host_monitor(self.host_spec),
        )
        self.prefix: str = record.location.prefix
        self.git = Git(Path(os.path.realpath(dispatch.root / ("../" * self.prefix.count("/")))))
        self.base_ref = f"refs/fab/base/{self.token}"

    @property
    def cached_status(self) -> CachedHostStatus:
        """The current content of `{stage}.host`."""
        return read_cached_status(self.dispatch, self.record)

    @asynccontextmanager
    async def lock_attempt(self) -> AsyncIterator[bool]:
        """Hold the host lock. Yield True if this attempt is the last one and is not finalized."""
        async with lock_file_async(self.dispatch.get_file_path(".host-lock"), _LOCK_TIMEOUT_S):
            record = self.dispatch.load_record()
            yield bool(
                record
                and record.process_token == self.token
                and not self.cached_status.is_finalized
            )

    async def apply_report(self, poll_result: PollResult, *, fetch_log: bool = True) -> None:
        """Update the local files from `poll_result`. A failure sets the liveness to unknown.

        With `fetch_log` false, growth of the log alone causes no download.
        """
        # A full disk, or a dispatch that was cleaned concurrently.
        with suppress(OSError, FabError):
            if self._has_changes(poll_result, fetch_log):
                async with self.lock_attempt() as is_current:
                    try:
                        if is_current:
                            await self._apply_poll_result(poll_result)
                    except HostUnreachableError as error:
                        self.save_liveness(build_unreachable_report(error))
                    except (FabError, OSError) as error:
                        self.save_liveness(
                            LivenessReport(Liveness.UNKNOWN, f"could not collect: {error}")
                        )

    async def terminate(self) -> bool:
        """Terminate the remote attempt and download its log, edits and result.

        Returns True if it had any processes. The caller must hold the host lock.
        """
        if self.cached_status.is_collected:
            await self._finalize_attempt()
            return False
        try:
            report = await poll_host(self.host_spec, self.token)
            assessment = self._assess_report(report) or _GONE
            is_running = assessment.liveness_report.liveness is not Liveness.GONE
            if is_running and report.job:
                await cancel_job(self.host_spec, self.token)
            elif is_running and (
                report.queue_error or report.process_state is RemoteProcessState.ON_OTHER_NODE
            ):
                raise HostUnreachableError(
                    assessment.liveness_report.detail.removeprefix("unreachable: ")
                )
            return (
                await self._collect_final_output(_GONE if is_running else assessment) or is_running
            )
        except HostUnreachableError as error:
            self.save_liveness(build_unreachable_report(error))
            raise LivenessUnknownError(
                f"{self.dispatch} may still be running on {self.record.host}: {error}. "
                f"If that host is gone for good, remove {self.dispatch.record_path}"
            ) from None

    def _assess_report(self, report: HostReport) -> AttemptAssessment | None:
        return assess_report(report, slurm=self.host_spec.sbatch_options is not None)

    def _has_changes(self, poll_result: PollResult, fetch_log: bool) -> bool:
        """Return True if there is anything to apply. Most polls have nothing, and take no lock."""
        status = self.cached_status
        if status.is_finalized or status.is_collected:
            return not status.is_finalized
        if not isinstance(poll_result, HostReport):
            return status.liveness_report != build_unreachable_report(poll_result)
        if poll_result.idle_s is not None:
            self._touch_log(time.time() - poll_result.idle_s)
        assessment = self._assess_report(poll_result)
        return (
            (assessment is not None and assessment.liveness_report != status.liveness_report)
            or poll_result.result_checksum not in ("", status.result_checksum)
            or (fetch_log and poll_result.log_bytes != self._get_log_size())
        )

    async def _apply_poll_result(self, poll_result: PollResult) -> None:
        if self.cached_status.is_collected:
            return await self._finalize_attempt()
        if not isinstance(poll_result, HostReport):
            return self.save_liveness(build_unreachable_report(poll_result))
        assessment = self._assess_report(poll_result)
        if (
            assessment
            and assessment.liveness_report.liveness is Liveness.GONE
            and poll_result.process_state is not RemoteProcessState.EXITED
        ):
            # The report may predate the launch's release of the lock.
            assessment = self._assess_report(
                poll_result := await poll_host(self.host_spec, self.token)
            )
        if assessment and assessment.liveness_report.liveness is Liveness.GONE:
            await self._collect_final_output(assessment)
            return None
        if poll_result.result_checksum not in ("", self.cached_status.result_checksum):
            await self.download_edits(poll_result.result_checksum)
        elif poll_result.log_bytes != self._get_log_size():
            await self._fetch_output("log")
        if assessment and not self.cached_status.is_finalized:
            self.save_liveness(assessment.liveness_report)
        return None

    async def download_edits(self, checksum: str = "") -> None:
        """Download the edits of a live worker, then its result, which can mark it as done.

        `checksum` identifies that result on the host. The caller must hold the host lock.
        """
        output = await self._fetch_output("work")
        if not output.edited_tree:
            return
        if await to_thread.run_sync(self._apply_edits, output):
            await self.terminate()
            return
        await to_thread.run_sync(self.git, "update-ref", self.base_ref, output.edited_tree)
        if output.result:
            self._write_result(output.result)
        checksum = checksum if output.result else ""
        replace(
            self.cached_status, base_tree=output.edited_tree, result_checksum=checksum
        ).save_status(self.dispatch)

    async def _collect_final_output(self, assessment: AttemptAssessment) -> bool:
        output = await self._fetch_output("last")
        exit_code, termination_reason = assessment.exit_status or (
            output.exit_code,
            output.termination_reason,
        )
        unapplied = (
            await to_thread.run_sync(self._apply_edits, output) if output.edited_tree else None
        )
        if warning := self.cached_status.warning:
            files.append_lines(self.dispatch.log_path, f"fab: {warning}\n")
        if unapplied:
            exit_code = exit_code or NOT_APPLIED_EXIT_CODE
            self._write_result(b"")
            result_text = output.result.decode(errors="replace").rstrip()
            files.append_lines(
                self.dispatch.log_path,
                f"{result_text}\nfab: {self._describe_unapplied_edits(unapplied)}\n".lstrip(),
            )
        else:
            self._write_result(output.result)
            await to_thread.run_sync(self.git.try_run, "update-ref", "-d", self.base_ref)
        replace(
            self.cached_status,
            is_collected=True,
            exit_code=exit_code,
            termination_reason=termination_reason,
            final_message=self._describe_unapplied_edits(unapplied)
            if unapplied
            else assessment.liveness_report.detail,
            keep_tree=bool(unapplied and unapplied.has_untransferable_edits),
        ).save_status(self.dispatch)
        await self._finalize_attempt()
        return output.is_found

    async def _finalize_attempt(self) -> None:
        """Clean up the host, then write `.exit`, since a waiting process exits when that exists."""
        status, dispatch = self.cached_status, self.dispatch
        if not status.keep_tree:
            with suppress(FabError):
                await self.client.call_for_text("release_attempt", self.token, timeout_s=10)
        if status.termination_reason and not dispatch.termination_reason_path.exists():
            files.write_atomic(
                dispatch.termination_reason_path,
                f"{status.termination_reason}\n",
                files.PRIVATE_MODE,
                sync=False,
            )
        if status.exit_code is not None and self.record.mode == "headless":
            code = f"{status.exit_code}\n"
            files.write_atomic(dispatch.exit_path, code, files.PRIVATE_MODE, sync=False)
        self.save_liveness(LivenessReport(Liveness.GONE, status.final_message))

    async def _fetch_output(self, scope: str) -> CollectedOutput:
        command = (
            "collect_output",
            self.token,
            scope,
            self._get_log_size(),
            self.cached_status.base_tree,
            SOURCE_PATTERN,
        )
        with await self.client.call_checked(*command) as reply:
            return await to_thread.run_sync(unpack_output, reply, self.dispatch, self.git)

    def _apply_edits(self, output: CollectedOutput) -> TreeApplyResult | None:
        """Apply the edits. If some cannot be applied, keep all under a ref and return which."""
        base, apply_result = self.cached_status.base_tree, TreeApplyResult()
        if output.edited_tree != base:
            temp_directory = self.dispatch.get_file_path(".arriving").absolute()
            apply_result = apply_remote_edits(
                self.git, self.prefix, base, output.edited_tree, temp_directory
            )
        record_ignored_sources(self.dispatch, apply_result.ignored_paths)
        if apply_result.skipped_paths:
            self._save_skipped_files(output.edited_tree, apply_result.skipped_paths)
        if not (
            apply_result.conflicting_paths
            or apply_result.has_untransferable_edits
            or output.has_untransferable_edits
        ):
            return None
        self.git("update-ref", f"refs/fab/work/{self.token}", output.edited_tree)
        return replace(
            apply_result,
            has_untransferable_edits=apply_result.has_untransferable_edits
            or output.has_untransferable_edits,
        )

    def _save_skipped_files(self, edited_tree: str, paths: Sequence[str]) -> None:
        """Keep `edited_tree` under a ref. The log mirrors the host's, so `warning` is deferred."""
        self.git("update-ref", ref := f"refs/fab/ignored/{self.token}", edited_tree)
        warning = (
            f"git ignores {truncate_line(', '.join(paths), 400)}, and the local version was kept; "
            f"`git show {ref}:PATH` prints the worker's"
        )
        replace(self.cached_status, warning=warning).save_status(self.dispatch)

    def _describe_unapplied_edits(self, unapplied: TreeApplyResult) -> str:
        parts = []
        if unapplied.conflicting_paths:
            paths = truncate_line(", ".join(unapplied.conflicting_paths), 400)
            parts.append(
                f"the worker's edits to {paths} conflict with "
                f"local edits, which were kept; see `git diff {self.base_ref} "
                f"refs/fab/work/{self.token}`"
            )
        if unapplied.has_untransferable_edits:
            parts.append(
                "edits in a submodule, a nested repository or an unreadable file cannot be "
                f"downloaded; they are still on {self.record.host}, "
                f"in {self.record.location.directory}"
            )
        return "; ".join(parts)

    def _write_result(self, result: bytes) -> None:
        if result:
            files.write_atomic(self.dispatch.result_path, result, files.PRIVATE_MODE, sync=False)
        else:
            self.dispatch.result_path.unlink(missing_ok=True)

    def save_liveness(self, liveness_report: LivenessReport) -> None:
        """Store `liveness_report` in the cached status. The caller must hold the host lock."""
        if (status := self.cached_status).liveness_report != liveness_report:
            replace(
                status, liveness=liveness_report.liveness, detail=liveness_report.detail
            ).save_status(self.dispatch)

    def _get_log_size(self) -> int:
        try:
            return self.dispatch.log_path.stat().st_size
        except FileNotFoundError:
            return 0

    def _touch_log(self, active_s: float) -> None:
        """Set the log's modification time, which `health` reads, to the last remote activity."""
        with suppress(FileNotFoundError):
            if active_s > self.dispatch.log_path.stat().st_mtime + 2:
                os.utime(self.dispatch.log_path, (active_s, active_s))
