"""Secrets in the files of a change's directory that no gate of apply can have removed."""

import os
from contextlib import suppress

from fab.change import setters
from fab.change.markdown import MAX_BYTES
from fab.change.resolve import STATE_FILES, Change
from fab.change.status import read_status
from fab.execution.context import ChangeContext
from fab.execution.stage_inputs import PLAN
from fab.integrity.secret_scan import EXEMPTION
from fab.integrity.text_secrets import TextScanner
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.worktrees.commit_message import format_subject
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.storage import files
from supervisor.text import truncate_line


def redact_summaries(context: ChangeContext, summary: str) -> str:
    """Redact the status file's summary, and return a worker's `summary` redacted. Blocks."""
    scanner = TextScanner(context.run.project, context.run.config)
    stored = read_status(context.change).summary
    if (redacted := scanner.redact_secrets(stored)) != stored:
        setters.set_summary(context.change, redacted)
    return scanner.redact_secrets(summary)


def redact_records(context: ChangeContext) -> None:
    """Redact the status, history and plan, which workers write after the scan of apply. Blocks."""
    scanner, change = TextScanner(context.run.project, context.run.config), context.change
    for path in (change.status_path, change.history_path, change.plan_path):
        with suppress(FileNotFoundError), files.lock_file(change.lock_path):
            text = os.fsdecode(path.read_bytes())
            if (redacted := scanner.redact_secrets(text)) != text:
                files.write_atomic(path, os.fsencode(redacted))


def check_user_files(context: ChangeContext) -> None:
    """Raise StoppedError if fab would commit a secret of the user's files in the change. Blocks."""
    scanner, change = TextScanner(context.run.project, context.run.config), context.change
    original = Change(context.run.project, change.name)
    for name in sorted(context.state.synced_digests.keys() - {*STATE_FILES, PLAN}):
        try:
            text = files.read_text(change.dir / name, MAX_BYTES)
        except FabError, OSError:
            continue
        findings = scanner.locate_secrets(name, text)
        if findings and Git(change.dir).try_run("check-ignore", "-q", "--", name) is not None:
            findings = scanner.locate_secrets("the title", format_subject(change))
        if findings:
            reason = (
                f"a likely secret is in {truncate_line(', '.join(findings), 160)}, and would be "
                f"committed; remove it from {original.dir / name}, or if it is no credential, "
                f"add `{EXEMPTION}` to its line"
            )
            path = str(original.dir / name)
            raise StoppedError(Stop(code=StopCode.GATE, reason=reason, path=path))
