"""Reading and editing the configuration, on a usual file and on one with 500 providers."""

from bench.harness import benchmark_command
from tests.support.sandbox import Sandbox


def run_benchmark():
    with Sandbox() as sandbox:
        sandbox.create_project()
        sandbox.run_fab("config", "init", "--force", "--name", "shop", "--source-path", "src/")
        sandbox.run_fab("config", "set", "agent.workers", "codex")
        yield benchmark_command(sandbox, "resolve-agent", "apply")
        for args in ("agent doing --print", "config show", "config explain", "kit-path"):
            yield benchmark_command(sandbox, *args.split(), runs=15)
        yield benchmark_command(sandbox, "config", "set", "dispatch.mode", "pane", runs=15)
        yield benchmark_command(sandbox, "config", "upgrade", "--check", runs=15, code=None)
        providers = "".join(
            f"  p{index}:\n    headless_command: agent -m {{model}}\n"
            f"    profiles:\n      doing: {{model: m{index}}}\n"
            for index in range(500)
        )
        sandbox.write_file(
            "fab/project/config.yaml", f"agent:\n  workers: p7\nproviders:\n{providers}"
        )
        yield benchmark_command(
            sandbox, "resolve-agent", "apply", label="`resolve-agent`, 500 providers", runs=10
        )
