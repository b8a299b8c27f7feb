"""Conventions that apply to every command."""

import os
import re

import pytest

from bench import tour
from fab.cli.main import invoke_command
from fab.cli.meta_commands import create_root_context, list_subcommands
from tests.support.sandbox import FAB_EXECUTABLE


def walk_contexts(context):
    yield context
    for child in list_subcommands(context):
        yield from walk_contexts(child)


def test_every_command_has_an_example():
    commands_without_example = [
        context.command_path
        for context in walk_contexts(create_root_context())
        if not re.search(r"^  Examples?:\n(    .*\n)*    .*\bfab ", context.get_help(), re.M)
    ]
    assert not commands_without_example


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_benchmark_runs_every_command_successfully():
    timed_commands = {
        f"fab {subcommand}" for subcommand, _ in tour.time_subcommands(FAB_EXECUTABLE, 5)
    }
    leaves = (
        context
        for context in walk_contexts(create_root_context())
        if not list(list_subcommands(context))
    )
    assert {context.command_path for context in leaves} <= timed_commands


@pytest.mark.parametrize(
    ("args", "exit_code"),
    [
        ("nonsense", 2),
        ("config nonsense", 2),
        ("resolve-agent", 2),
        ("resolve-agent apply --nope", 2),
        ("config explain a b", 2),
        ("run --jobs 0", 2),
        ("run --jobs two", 2),
        ("run ab12 --best-of 33", 2),
        ("completion nonsense", 2),
        ("dispatch wait --any --timeout nan", 2),
        ("dispatch deliver ab12 apply --timeout nan", 2),
        ("pane deliver %1 --text hello --timeout nan", 2),
        ("resolve-agent nonsense", 1),
        ("config set run.jobs 2", 1),
    ],
)
def test_a_failure_is_one_message_on_stderr_with_its_exit_code(sandbox, args, exit_code):
    result = sandbox.run_fab(*args.split(), code=exit_code)
    assert (result.stdout, result.stderr[:7], result.stderr.count("ERROR")) == ("", "ERROR: ", 1)


def test_group_without_subcommand_prints_help(capsys):
    assert invoke_command(["config"]) == 0
    assert capsys.readouterr().out.startswith("Usage: fab config")


@pytest.mark.parametrize("args", ["kit-path", "config explain --json", "--help"])
def test_a_closed_pipe_ends_the_command_quietly(sandbox, args):
    reader, writer = os.pipe()
    os.close(reader)
    child = sandbox.spawn("fab", *args.split(), stdout=writer)
    os.close(writer)
    assert (child.communicate()[1], child.returncode) == ("", 1)
