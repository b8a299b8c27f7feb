"""`fab dispatch hosts` and `send`."""

from typing import Annotated

import typer

from fab.cli import bus
from fab.cli.output import print_json, print_table
from fab.cli.params import ChangeArg, JsonFlag
from fab.config.cascade import Config, load_config
from fab.execution.host_config import HostConfig, find_host_problems, list_hosts
from fab.project import find_project
from supervisor.text import strip_control_characters


def show_hosts(
    check: Annotated[
        bool, typer.Option("--check", help="Connect to each and list its problems.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the machines that can run workers.

    With --check, it exits 1 unless every host is ready for the configured agents.

    Example:
      fab dispatch hosts --check
    """
    config = load_config(find_project())
    hosts = list_hosts(config)
    problems = _check_hosts(config, hosts) if check else {}
    if as_json:
        print_json(
            [
                {"name": host.name, "slots": host.slots, "slurm": None, **host.to_location()}
                | ({"lacks": problems[host.name]} if check else {})
                for host in hosts
            ]
        )
    elif hosts:
        rows = [
            (
                host.name,
                "ssh" if host.spec.sbatch_options is None else "slurm",
                host.spec.ssh_destination or "-",
                host.slots,
                host.spec.root,
            )
            for host in hosts
        ]
        print_table(("NAME", "KIND", "SSH", "SLOTS", "ROOT"), rows)
        if problems:
            print()
        for name, host_problems in problems.items():
            for line in host_problems or ["ready"]:
                print(strip_control_characters(f"{name}: {line}"))
    else:
        print("No hosts. Add one with `fab config set hosts.NAME.ssh DESTINATION`.")
    if any(problems.values()):
        raise typer.Exit(1)


def send_result(
    change: ChangeArg,
    host: Annotated[str, bus.HOST_OPTION],
    agent: bus.AgentOption,
    summary: bus.SummaryOption,
    result: bus.ResultOption = None,
    blob: bus.BlobOption = None,
    key: bus.KeyOption = "",
    as_json: JsonFlag = False,
) -> None:
    """Post a result to the bus of a project on a host that has fab, and print its id there.

    The same as `fab bus post --remote`.

    Example:
      fab dispatch send ab12 --host gpu1 --agent explore --summary "3 callers" --blob notes.md
    """
    bus.post_result(change, agent, summary, result, blob, key, host, as_json)


def _check_hosts(config: Config, hosts: list[HostConfig]) -> dict[str, list[str]]:
    import asyncio

    from fab.agents.providers import get_executable
    from fab.agents.roles import resolve_profile

    providers = [
        resolve_profile(config, stage).provider for stage in ("apply", "review", "hydrate")
    ]
    commands = (provider.headless_command or provider.interactive_command for provider in providers)
    programs = [program for program in map(get_executable, commands) if program]
    if config.get("dispatch.mode") == "pane":
        programs.append("tmux")

    async def check_all() -> list[list[str]]:
        return await asyncio.gather(*(find_host_problems(host, programs) for host in hosts))

    return dict(zip((host.name for host in hosts), asyncio.run(check_all()), strict=True))
