import re
import sys

import pytest

from bench import fuzz
from bench.fuzz_registry import READERS
from fab.agents.command import fill_template
from fab.config.document import ConfigDocument
from fab.guard.shell import extract_commands
from fab.guard.syntax import TooComplexError
from supervisor.errors import FabError
from supervisor.storage.yaml.edit import rewrite_document

# The only other thread is xdist's, which waits on its pipe and holds nothing that the child needs.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")


@on_linux
@pytest.mark.parametrize("name", READERS)
def test_reader_parses_or_rejects_every_input(name):
    assert fuzz.fuzz_in_subprocess(name, seed=1, rounds=60) == (60, [])


@on_linux
def test_fuzzer_detects_exception_and_slow_regex(monkeypatch):
    monkeypatch.setattr(fuzz, "CPU_S", 0.1)
    monkeypatch.setitem(READERS, "bad", (lambda text: (text[0], re.search(r"\s+\Z", text)), ["a"]))
    findings = " ".join(fuzz.fuzz_in_subprocess("bad", seed=1, rounds=60)[1])
    assert "IndexError" in findings
    assert "TooSlowError" in findings


@pytest.mark.parametrize("text", ["a: 1\n---\n", "---\n---\na: 1\n"])
def test_yaml_beside_an_empty_document_can_be_edited(text):
    assert rewrite_document(text, {"a": 2}, "file") == text.replace("1", "2")


@pytest.mark.parametrize("script", ["a|" * 5000, ")" * 100_000], ids=["pipes", "brackets"])
def test_guard_rejects_script_that_exceeds_parser_limits(script):
    with pytest.raises(TooComplexError):
        extract_commands(script, "/", {})


def test_long_whitespace_in_provider_command_is_scanned_once():
    whitespace = " " * 300_000
    assert fill_template(f"a{whitespace}| b -m {{model}}", "", "") == f"a{whitespace}| b"


def test_deeply_nested_provider_command_is_rejected():
    with pytest.raises(FabError, match="nests more than 50"):
        fill_template("a {model} " + "$(" * 5000, "m", "")


def test_a_yaml_key_with_no_value_is_edited_or_refused():
    assert rewrite_document("a: 1\n? b\n", {"a": 1}, "file") == "a: 1\n"
    with pytest.raises(FabError, match="edit it by hand"):
        rewrite_document("a: 1\n? b\n", {"a": 1, "b": 2}, "file")


@pytest.mark.filterwarnings("error")
def test_yaml_that_defines_an_anchor_twice_can_be_edited():
    text = "a: &x 1\nb: &x 2\nc: 3\n"
    assert rewrite_document(text, {"a": 1, "b": 2, "c": 4}, "file") == text.replace("3", "4")


def test_error_from_python_yaml_parser_has_cause_and_line():
    with pytest.raises(FabError, match=r"more indented.*correct that line"):
        rewrite_document("a: [b:c]\nd: |\n  \n    e\n", {}, "file")


def test_a_section_is_parked_after_text_with_unusual_line_breaks():
    text = 'project:\n  name: "a\x85\x85\x85 b"\nold: 1\nolder: 2\n'
    document = ConfigDocument.from_text(text, "config.yaml", system=False)
    document.migrate_keys()
    assert list(document.values) == ["project"]
    assert len(document.parked) == 2


def test_long_flag_in_provider_command_is_scanned_once():
    command = f"sh -{'c' * 300_000}! x"
    assert fill_template(command + " {model}", "m", "") == command + " m"
