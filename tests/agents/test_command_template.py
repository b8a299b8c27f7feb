import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fab.agents.command import append_arguments, fill_template, format_skill_prompt
from fab.agents.providers import get_executable
from fab.config.builtin import BUILTIN_PROVIDERS

PRINT_ARGUMENTS = "printf '%s\\0'"
METACHARACTER_TEXT = [
    "two words",
    "it's",
    'say "hi"',
    "a; touch pwned",
    "$(touch pwned) `id` $HOME \\",
    "m[1m]*",
]
# Each prints -m and the model, with a different kind of shell quoting.
QUOTING_TEMPLATES = [
    PRINT_ARGUMENTS + " -m {model}",
    PRINT_ARGUMENTS + ' -m "{model}"',
    PRINT_ARGUMENTS + " -m '{model}'",
    "# it's a comment about {model}\n" + PRINT_ARGUMENTS + " \\\n  -m {model}\n",
    "sh -c " + shlex.quote(PRINT_ARGUMENTS + " -m {model}"),
    "sh -c " + shlex.quote(PRINT_ARGUMENTS + ' -m "{model}"'),
    'X=1 /bin/sh -ec "' + PRINT_ARGUMENTS + ' -m \\"{model}\\""',
    'true && env sh -c "' + PRINT_ARGUMENTS + ' -m {model}"',
    "sh -c " + shlex.quote("sh -c " + shlex.quote(PRINT_ARGUMENTS + " -m {model}")),
    "sh -c " + shlex.quote(PRINT_ARGUMENTS + ' "$@"') + " sh -m {model}",
    PRINT_ARGUMENTS + ' -m "$(printf %s {model})"',
    PRINT_ARGUMENTS + ' -m "`printf %s {model}`"',
]


def capture_arguments(command, cwd):
    process = subprocess.run(
        ["sh", "-c", command], cwd=cwd, capture_output=True, check=True, env={}
    )
    return process.stdout.decode().split("\0")[:-1]


@pytest.mark.parametrize("template", QUOTING_TEMPLATES)
def test_a_model_stays_one_argument(template, tmp_path):
    for model in METACHARACTER_TEXT:
        assert capture_arguments(fill_template(template, model, ""), tmp_path) == ["-m", model]
    assert not list(tmp_path.iterdir())


@settings(max_examples=60)
@given(
    st.sampled_from(QUOTING_TEMPLATES[:-2]),
    st.lists(st.sampled_from([*"a '\"\\$`;&|()#*\n!é", "{effort}", "$("]), min_size=1).map("".join),
)
def test_any_model_is_passed_unchanged(tmp_path_factory, template, model):
    command = fill_template(template, model, "high")
    assert capture_arguments(command, tmp_path_factory.getbasetemp()) == ["-m", model]


@pytest.mark.parametrize("name", BUILTIN_PROVIDERS)
def test_built_in_commands_pass_a_hostile_model_and_the_prompt(sandbox, name):
    sandbox.write_script(name, PRINT_ARGUMENTS + ' "$@" "$(cat)"')
    for model in METACHARACTER_TEXT:
        command = fill_template(BUILTIN_PROVIDERS[name]["headless_command"], model, "very high")
        arguments = sandbox.run("sh", "-c", command, stdin="the prompt").stdout.split("\0")
        assert arguments[arguments.index(model) - 1] in ("-m", "--model")
        assert "the prompt" in arguments
    assert not list(sandbox.root.iterdir())


@pytest.mark.parametrize(
    ("template", "model", "effort", "command"),
    [
        ("a -m {model} -c e={effort}", "gpt-5.6/x:y", "high", "a -m gpt-5.6/x:y -c e=high"),
        ("a --yolo -m {model} -c e={effort}", "", "", "a --yolo"),
        ("a -m {model} -c 'e=\"{effort}\"' z", "m", "", "a -m m z"),
        ("a -p --model={model} z", "", "", "a -p z"),
        ("a --x=1 {model}", "", "", "a --x=1"),
        ('a -m "{model}"; b', "", "", "a; b"),
        ("a -m {model}|b -e {effort}>log", "", "", "a|b>log"),
        ("a -v\n{model} b", "", "", "a -v\n b"),
        ("a \\\n  -m {model} \\\n  z\n", "", "", "a \\\n  z"),
        ("sh -c 'a -m {model}'", "", "", "sh -c 'a'"),
        ("sh -c 'a -m {model} -p \"$(cat)\"'", "", "", "sh -c 'a -p \"$(cat)\"'"),
        ("a 'two  spaces' -m {model}", "", "", "a 'two  spaces'"),
        ("a {model}", "m", "high", "a m"),
        ("a", "m", "high", "a --model m --effort high"),
        ("a", "", "high", "a --effort high"),
        ("a --x\n", "m; id", "", "a --x --model 'm; id'"),
    ],
)
def test_placeholders_are_substituted_or_removed(template, model, effort, command):
    assert fill_template(template, model, effort) == command


def test_forwarded_arguments_are_quoted(tmp_path):
    assert capture_arguments(
        append_arguments(PRINT_ARGUMENTS + "\n", [*METACHARACTER_TEXT, ""]), tmp_path
    ) == [*METACHARACTER_TEXT, ""]


def test_only_codex_uses_a_dollar_skill_prefix():
    assert format_skill_prompt("codex", "fab-fff", "ab12") == "$fab-fff ab12"
    assert format_skill_prompt("mine", "fab-operator") == "/fab-operator"


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("claude -p --model {model}", "claude"),
        ("A=1 B='x y' codex exec | tee log", "codex"),
        ("env A=1 '/opt/my tools/agent' -x", "/opt/my tools/agent"),
        ("bash -lc 'exec kimi -p \"$(cat)\"'", "kimi"),
        ("docker run image sh -c agent", "docker"),
        ("sh script.sh", "sh"),
        ("cd sub && agent", None),
        ("if true; then agent; fi", None),
        ("$AGENT -p", None),
        ("PATH=/opt/bin agent", None),
        ("~/bin/agent", None),
        ("", None),
    ],
)
def test_executable_is_extracted_from_the_command(command, program):
    assert get_executable(command) == program
