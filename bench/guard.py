"""The latency of the guard's hook, compared with the import baseline."""

import json
import statistics

from bench.harness import IMPORT_BASELINE, BenchmarkRow, measure_ms
from tests.support.sandbox import Sandbox

RUNS = 30
SCRIPT = "".join(f'grep -c "part {n}" "$HOME/notes" | sort -u && echo done\n' for n in range(200))
CALLS = {
    "a harmless command": ({"command": "git status --short | head"}, 0),
    "a script of 200 lines": ({"command": SCRIPT}, 0),
    "a command that is held": ({"command": "git push --force"}, 2),
    "an edit that `protect_source` refuses": ({"file_path": "src/main.py"}, 2),
}


def run_benchmark():
    with Sandbox() as sandbox:
        sandbox.create_project()
        sandbox.write_config(source_paths=["src/"], guard={"protect_source": True})
        sandbox.run_fab("guard", "install")
        [group] = json.loads(sandbox.read_file(".claude/settings.local.json"))["hooks"][
            "PreToolUse"
        ]
        for label, (tool_input, code) in CALLS.items():
            event = json.dumps({"cwd": str(sandbox.root), "tool_input": tool_input})
            yield _measure_hook(sandbox, label, group["hooks"][0]["command"], event, code)


def _measure_hook(sandbox, label, hook, event, code):
    hook_samples, baseline_samples = [], []
    for _ in range(RUNS + 1):
        hook_samples.append(
            measure_ms(lambda: sandbox.run("sh", "-c", hook, stdin=event, code=code))
        )
        baseline_samples.append(measure_ms(lambda: sandbox.run(*IMPORT_BASELINE)))
    ratio = statistics.median(hook_samples[1:]) / statistics.median(baseline_samples[1:])
    return BenchmarkRow(f"Guard answers {label}", hook_samples[1:], note=f"{ratio:.2f}x the floor")
