"""One random command sequence, run by fab-kit, by fab, and by both alternately, on three copies.

FAB_PARITY_WALKS is the number of sequences, and FAB_PARITY_STEPS their length. They use the
repository in FAB_PEER_REPO, if set.
"""

import os
import random
from contextlib import ExitStack

import pytest

from tests.support.parity import ParitySandbox, normalize_file_pair
from tests.support.random_commands import CommandGenerator

STEPS = int(os.environ.get("FAB_PARITY_STEPS", "150"))
pytestmark = [pytest.mark.peer, pytest.mark.timeout(900)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAB_PARITY_WALKS", "3"))))
def test_random_command_sequence_gives_same_result_with_either_tool(tool_directory, seed):
    rng = random.Random(seed)
    with ExitStack() as stack:
        theirs, ours, alternating = copies = [
            stack.enter_context(ParitySandbox(tool_directory)) for _ in range(3)
        ]
        if theirs.formats.archive_ledger:
            for copy, tool in zip(copies, ("peer", "fab", "fab"), strict=True):
                assert copy.run_tool(tool, ["change", "archive", "--migrate-legacy"])[0] == 0
                copy.commit_changes_from(copy)
        generator = CommandGenerator(rng, theirs.root, theirs.formats)
        for number in range(STEPS):
            step = generator.generate_step()
            if isinstance(step, tuple):
                for copy in copies:
                    copy.write_file(*step)
                continue
            if theirs.formats.archive_ledger and step[1:2] == ["archive"]:
                for copy in copies:
                    copy.commit_changes_from(theirs)
            code, out, err = theirs.run_tool("peer", step)
            written = theirs.list_modified_paths()
            for copy, tool in ((ours, "fab"), (alternating, rng.choice(["fab", "peer"]))):
                description = (
                    f"step {number}, by {tool}{' alternating' * (copy is alternating)}: {step}"
                )
                actual_code, actual_stdout, actual_stderr = copy.run_tool(tool, step)
                assert actual_code == code, f"{description}\n{actual_stderr}\n{err}"
                # fab-kit prints "Set" for an unchanged value if it also rewrites its reference
                # fence.
                rewrote_fence = (copy, tool, step[:2]) == (alternating, "peer", ["config", "set"])
                assert actual_stdout == out or rewrote_fence, description
                for path in written | copy.list_modified_paths():
                    actual, expected = normalize_file_pair(
                        path, copy.read_masked_content(path), theirs.read_masked_content(path)
                    )
                    assert actual == expected, f"{description}: {path}\n{actual}\n{expected}"
