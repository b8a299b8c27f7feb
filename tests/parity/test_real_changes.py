"""Every command on every change in the repository FAB_PEER_REPO, compared with fab-kit."""

import pytest

from fab.change.resolve import list_archived_changes, list_changes
from fab.change.status import read_status
from fab.cli.main import invoke_command
from fab.project import Project
from tests.support.parity import (
    CHANGE_LIMIT,
    PEER_REPO,
    ParitySandbox,
    has_piped_row,
    normalize_file_pair,
)
from tests.support.random_commands import QUERIES

pytestmark = [
    pytest.mark.peer,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not PEER_REPO, reason="set FAB_PEER_REPO to a clone of fab-kit"),
]


def list_commands(change, formats):
    """Yield the commands for `change`. Each must be run before the next is requested."""
    name = change.name
    yield from (["status", query, name, "--json"] for query in QUERIES)
    yield from (
        ["status", subcommand, name] for subcommand in ("progress-line", "validate-status-file")
    )
    yield ["resolve", "--dir", name]
    yield ["change", "switch", name]
    yield ["log", "command", "fab-continue", name]
    yield ["status", "add-pr", name, "https://example.com/pull/1"]
    yield ["status", "reset", name, "review", "test"]
    yield ["status", "fail", name, "review"]
    if not has_piped_row(change.intake_path):
        yield ["preflight", name]
        yield ["score", "--check-gate", name]
        yield ["score", name]
        if not (formats.single_active_stage and "active" in read_status(change).progress.values()):
            yield ["status", "start", name, "review"]
        yield ["status", "finish", name, "review"]


def test_real_changes_read_and_write_as_with_fab_kit(tool_directory, monkeypatch, capsys):
    with ParitySandbox(tool_directory) as theirs, ParitySandbox(tool_directory) as ours:
        monkeypatch.chdir(ours.root)
        monkeypatch.setattr("os.environ", ours.env)
        project = Project(ours.root)
        differences = []

        def run_with_both_tools(*args):
            code, out = invoke_command(args), ours.normalize_output(capsys.readouterr().out)
            if (code, out) != (expected := theirs.run_tool("peer", args)[:2]):
                differences.append((args, code, out[:500], expected[0], expected[1][:500]))

        def compare_modified_files():
            for path in sorted(ours.list_modified_paths() | theirs.list_modified_paths()):
                actual, expected = normalize_file_pair(
                    path, ours.read_masked_content(path), theirs.read_masked_content(path)
                )
                *_, directory, file = path.split("/")
                if actual != expected and not (directory in misnamed and file == ".history.jsonl"):
                    differences.append((path, actual, expected))

        if ours.formats.archive_ledger:
            run_with_both_tools("change", "archive", "--migrate-legacy")
            for copy in (theirs, ours):
                copy.commit_paths("fab/changes")
        # A few ids were assigned twice, and only fab-kit restores a change whose id is in use.
        in_use = {change.id for change in list_changes(project)}
        for change in list_archived_changes(project)[-CHANGE_LIMIT:]:
            if change.id not in in_use:
                run_with_both_tools("change", "restore", change.name)
            in_use.add(change.id)
        run_with_both_tools("change", "list", "--show-stats")
        changes = list_changes(project)
        # fab-kit looks for the history under the `name` in the status file, so these lose theirs.
        misnamed = {c.name for c in changes if read_status(c).fields["name"] != c.name}
        for change in changes:
            for args in list_commands(change, ours.formats):
                run_with_both_tools(*args)
        compare_modified_files()
        for copy in (theirs, ours) if ours.formats.archive_ledger else ():
            copy.commit_paths("fab/changes")
        for change in changes:
            run_with_both_tools("change", "archive", change.name)
        run_with_both_tools("change", "archive-list")
        compare_modified_files()
    assert changes
    assert not differences, "\n".join(map(str, differences[:10]))
