"""The merge queue against release 0.1.0, which lands one change at a time.

`FAB_BENCH_VERIFY_S` sets the verification time T, which is 10 s by default.
"""

import json
import os
import resource
import sys
import time

from bench.harness import BenchmarkRow
from tests.stored.release import export_release
from tests.support.sandbox import Sandbox
from tests.support.scripted_agent import ScriptedAgent

COLUMN_TITLES = ("fab", "fab 0.1.0", "fab's lead")
VERIFY_S = float(os.environ.get("FAB_BENCH_VERIFY_S", "10"))
APPEND_SCRIPT = "make_edits; echo $id >>CHANGELOG.md; write_success"
HYDRATE_SCRIPT = (
    "grep -q $id docs/memory/core/topic.md || echo $id >>docs/memory/core/topic.md; write_success"
)
RESOLVE_SCRIPT = r"""make_edits; for file in CHANGELOG.md docs/memory/core/topic.md; do
grep -v '^[<=>]' $file >$prompt.merged; cp $prompt.merged $file; done; write_success"""
# Prints the CPU time of the fab process alone, without that of git and the workers.
CPU_WRAPPER = """import sys, time
from fab.cli.main import invoke_command
code = invoke_command(sys.argv[1:]); print(time.process_time(), file=sys.stderr); sys.exit(code)"""


def create_changes(sandbox, count):
    """Create a project with `count` changes, and return its agent and their ids."""
    agent, ids = ScriptedAgent(sandbox.create_project()), [f"c{n:03}" for n in range(count)]
    for change_id in ids:
        sandbox.add_change(change_id, "do-it")
    sandbox.commit_all()
    return agent, ids


def land_changes(sandbox, program):
    """Run every change with `--land`, and return the seconds to each landing and to the exit."""
    start_s = time.time()
    output = sandbox.run(program, "run", "--all", "--land", "--json", code=None, timeout_s=3600)
    events = map(json.loads, output.stdout.splitlines())
    landed = [event["time"] - start_s for event in events if event["event"] == "change-landed"]
    return landed, time.time() - start_s


def measure_finished_changes(program, *, has_culprit):
    """Return the number of 16 finished changes that land, and the time to the last, in T."""
    with Sandbox() as sandbox:
        agent, _ = create_changes(sandbox, 16)
        sandbox.run(program, "run", "--all", timeout_s=3600)
        culprit = "c010" if has_culprit else "none"
        agent.write_config(run={"verify": [f"sleep {VERIFY_S}; [ ! -e src/{culprit}.txt ]"]})
        agent.set_script(f"{culprit}.apply", "write_result 'status: failure'")
        sandbox.commit_all()
        landed, total_s = land_changes(sandbox, program)
        return len(landed), (max(landed) if has_culprit else total_s) / VERIFY_S


def measure_shared_files(program):
    """Return how many of 12 changes to the same two files land, and the workers of each."""
    with Sandbox() as sandbox:
        agent, ids = create_changes(sandbox, 12)
        sandbox.write_file("CHANGELOG.md", "# Changelog\n")
        sandbox.write_file(
            "docs/memory/core/topic.md", '---\ndescription: "A topic"\n---\n# Topic\n'
        )
        sandbox.commit_all()
        agent.set_script("any.apply", RESOLVE_SCRIPT)
        agent.set_script("any.hydrate", HYDRATE_SCRIPT)
        for change_id in ids:
            agent.set_script(f"{change_id}.apply.1", APPEND_SCRIPT)
        landed, _ = land_changes(sandbox, program)
        return len(landed), [len(agent.list_invocations(change_id)) for change_id in ids]


def measure_cpu_ms(count):
    """Return the CPU time for each of `count` finished changes: fab's own, and with children.

    Only the first should be constant. Each worktree has the directories of all `count` changes, so
    the input that git scans and `rm` deletes for one landing grows with `count`.
    """
    with Sandbox() as sandbox:
        agent, _ = create_changes(sandbox, count)
        sandbox.run_fab("run", "--all", timeout_s=3600)
        agent.write_config(run={"verify": ["true"]})
        sandbox.commit_all()
        before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = (sys.executable, "-c", CPU_WRAPPER, "run", "--all", "--land")
        own_s = float(sandbox.run(*command, timeout_s=3600).stderr.split()[-1])
        total_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
        return own_s * 1000 / count, total_s * 1000 / count


def run_benchmark():
    with Sandbox() as release:
        programs = ("fab", export_release(release.base))
        for label, has_culprit in (("16 finished changes", False), ("The same, one failing", True)):
            new, old = (
                measure_finished_changes(each, has_culprit=has_culprit) for each in programs
            )
            note = f"T = {VERIFY_S:g} s; {new[0]} and {old[0]} land"
            yield BenchmarkRow(label, [new[1]], [old[1]], "T", note)
        new, old = map(measure_shared_files, programs)
        note = f"{new[0]} and {old[0]} land; at most {max(new[1])} and {max(old[1])} workers each"
        yield BenchmarkRow("12 changes to two files", [sum(new[1])], [sum(old[1])], "workers", note)
    for count in (25, 200):
        own_ms, total_ms = measure_cpu_ms(count)
        label = f"fab's CPU time for each of {count} landings"
        yield BenchmarkRow(label, [own_ms], note=f"{total_ms:.0f} ms with git")
