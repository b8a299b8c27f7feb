"""Every command, as tour.txt calls it, in a project of 50 changes and in one of 5,000."""

import json
import shlex
import sys
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from bench.harness import IMPORT_BASELINE, PEER, TOOLS, BenchmarkRow, measure_ms
from tests.support import scripted_agent, tmux
from tests.support.sandbox import FAB_EXECUTABLE, Sandbox
from tests.support.sshd import LoopbackHost, LoopbackServer

ROUNDS = 3
SIZES = (50, 5000)
# fab-kit leaves these to its `wt`, which is another program.
REQUIRE_WT = {"batch new", "batch switch"}
LINES = [
    line
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines()
    if line and not line.startswith("#")
]


def set_up_project(sandbox, count):
    """Create five active changes among others at the ship stage, and return the tmux server."""
    pane_provider = {"interactive_command": tmux.TuiAgent(sandbox).command}
    agent = scripted_agent.ScriptedAgent(
        sandbox.create_project(), pane_provider, hosts={"box": {"ssh": "box"}}
    )
    agent.set_script("ij90.apply.1", "write_result 'status: paused' 'question: May I?'")
    sandbox.run_fab("config", "set", "agent.session", "scripted")
    sandbox.run_git("config", "--global", "user.name", "Test")
    sandbox.run_git("config", "--global", "user.email", "test@example.com")
    sandbox.add_change("ab12")
    for name in ("cd34", "ef56", "gh78", "ij90"):
        sandbox.add_change(name, stage="apply")
    for index in range(count - 5):
        sandbox.add_change(f"{index:04}", "do-it", stage="ship")
    sandbox.write_file("fab/backlog.md", "- [ ] [new1] 2026-01-01: Add another thing\n")
    event = json.dumps({"cwd": str(sandbox.root), "tool_input": {"command": "git push --force %s"}})
    hook = shlex.join([sys.executable, "-I", "-m", "fab.guard"])
    sandbox.write_script(
        "block-a-command", f'printf {shlex.quote(event)} "$1" | {hook}; [ $? = 2 ]'
    )
    sandbox.commit_all()
    return tmux.TmuxServer(sandbox)


def list_subcommands(sandbox, tool):
    """Return the subcommands of `tool`, including groups, since some groups can be run."""
    nodes = [json.loads(sandbox.run(tool, "help-dump").stdout)["root"]]
    for node in nodes:
        nodes += node.get("commands") or []
    return {node["path"].removeprefix("fab ") for node in nodes[1:]} | {"help", "completion"}


def time_subcommands(tool, count):
    """Yield each subcommand of `tool` with its time. fab runs the steps that `tool` lacks."""
    with (
        Sandbox() as sandbox,
        closing(LoopbackServer(sandbox.base)) as sshd,
        LoopbackHost(sandbox, sshd) as host,
    ):
        host.write_script("fab", f'exec {FAB_EXECUTABLE} "$@"')
        server = set_up_project(sandbox, count)
        names = {"pane": server.open_agent().id, "root": sandbox.root}
        options = {"stdin": "Work.", "env": server.env, "timeout_s": 900}
        fab_subcommands, tool_subcommands = (
            list_subcommands(sandbox, FAB_EXECUTABLE),
            list_subcommands(sandbox, tool),
        )
        if tool == PEER:
            tool_subcommands -= REQUIRE_WT
        for line in LINES:
            if line.startswith("$ "):
                sandbox.run("sh", "-c", line[2:], env=server.env)
                continue
            if "{request}" in line:
                names["request"] = sandbox.get_json("guard", "status")["requests"][-1]["id"]
            subcommand = max(
                (
                    candidate
                    for candidate in fab_subcommands
                    if f"{line} ".startswith(f"{candidate} ")
                ),
                key=len,
            )
            argv = [
                tool if subcommand in tool_subcommands else FAB_EXECUTABLE,
                *shlex.split(line.format(**names)),
            ]
            # The generated changes are stale or lack evidence, so the audit's exit code is not 0.
            code = None if subcommand == "audit" else 0
            elapsed_ms = measure_ms(partial(sandbox.run, *argv, code=code, **options))
            if subcommand in tool_subcommands:
                yield subcommand, elapsed_ms
        yield "floor", measure_ms(lambda: sandbox.run(*IMPORT_BASELINE))


def run_benchmark():
    for count in SIZES:
        samples = {name: defaultdict(list) for name in ("fab", "peer")}
        for _ in range(ROUNDS):
            for name, tool in TOOLS.items():
                for subcommand, elapsed_ms in time_subcommands(tool, count):
                    samples[name][subcommand].append(elapsed_ms)
        floor_ms = median(samples["fab"].pop("floor"))
        for subcommand, fab_samples in samples["fab"].items():
            note = f"{median(fab_samples) / floor_ms:.2f}x the floor"
            yield BenchmarkRow(
                f"{count:,} changes: `{subcommand}`",
                fab_samples,
                samples["peer"].get(subcommand),
                note=note,
            )
