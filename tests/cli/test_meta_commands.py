import json
from pathlib import Path

from fab import __version__
from fab.kit_files import get_bundled_kit_dir


def test_version_adds_the_projects_pin(sandbox):
    assert sandbox.get_output("--version") == f"fab version {__version__}"
    sandbox.write_file("fab/.fab-version", "2.19.0\r\n")
    assert sandbox.get_output("-v") == f"fab version {__version__}\nproject: 2.19.0"


def test_kit_path_prints_no_newline_and_honours_its_variable(sandbox):
    assert Path(sandbox.run_fab("kit-path").stdout) == get_bundled_kit_dir()
    assert sandbox.run_fab("kit-path", env={"FAB_KIT_PATH": "../home"}).stdout == str(sandbox.home)
    assert (
        "FAB_KIT_PATH" in sandbox.run_fab("kit-path", env={"FAB_KIT_PATH": "gone"}, code=1).stderr
    )


def test_skill_prints_the_page_and_has_no_topics(sandbox):
    page, topics = sandbox.run_fab("skill"), sandbox.run_fab("skill", "topics")
    assert (page.stdout, page.stderr) == ((get_bundled_kit_dir() / "skill.md").read_text(), "")
    assert (topics.stdout, topics.stderr) == ("", "")
    sandbox.run_fab("skill", "other", code=2)


def test_help_command_matches_help_flag(sandbox):
    assert sandbox.get_output("help", "config", "set") == sandbox.get_output("config", "set", "-h")
    assert 'did you mean "show"' in sandbox.run_fab("help", "config", "shw", code=2).stderr
    sandbox.run_fab("help", "skill", "more", code=2)


def test_help_dump_lists_every_visible_command(sandbox):
    dump = json.loads(sandbox.get_output("help-dump"))
    assert list(dump) == ["tool", "version", "schema_version", "root"]
    commands = {node["name"]: node for node in dump["root"]["commands"]}
    assert list(commands) == sorted(commands)
    assert not commands.keys() & {"completion", "help", "help-dump"}
    assert "shell-init" in commands
    explain, *others = commands["config"]["commands"]
    assert [node["name"] for node in others] == ["init", "set", "show", "unset", "upgrade"]
    assert list(explain) == ["name", "path", "short", "usage", "text", "commands"]
    assert (explain["path"], explain["commands"]) == ("fab config explain", [])
    assert explain["text"] == sandbox.run_fab("config", "explain", "-h").stdout
