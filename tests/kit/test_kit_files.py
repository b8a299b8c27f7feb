import re
from string import Template

import pytest

from fab.kit_files import get_bundled_kit_dir
from fab.workspace.skills import read_skills
from supervisor.storage import yaml

KIT = get_bundled_kit_dir()
SKILLS = read_skills(KIT)
NAMES = """
    fab-new fab-draft fab-clarify fab-continue fab-ff fab-fff fab-proceed fab-adopt fab-switch
    fab-status fab-archive fab-setup fab-help fab-discuss fab-dedupe fab-issue fab-operator
    git-branch git-pr git-pr-review docs-hydrate-memory docs-hydrate-specs docs-reorg-memory
    docs-reorg-specs docs-distill-memory internal-consistency-check internal-retrospect
    internal-skill-optimize _preamble _pipeline _intake _generation _review _srad _cli-fab
    _cli-agents _cli-external _cli-fab-operator _cli-fab-pane
"""
TEXTS = {path: path.read_text() for path in KIT.rglob("*.md")}


def collect_loaded_files(name, visited=None):
    """Return a skill's file and every file that it references, transitively."""
    visited = set() if visited is None else visited
    visited.add(name)
    for other in set(re.findall(r"([\w-]+)/SKILL\.md", SKILLS[name])) - visited:
        collect_loaded_files(other, visited)
    return visited


def get_total_size(name):
    return sum(len(SKILLS[loaded].encode()) for loaded in collect_loaded_files(name))


def test_the_skills_have_fab_kits_names():
    assert sorted(SKILLS) == sorted(NAMES.split())


def test_frontmatter_follows_the_agent_skills_format():
    for name, text in SKILLS.items():
        header, body = re.fullmatch(r"---\n(.*?)\n---\n(.*)", text, re.S).groups()
        fields = yaml.load_mapping(header, name)
        assert fields.pop("name") == name
        assert re.fullmatch(r"_?[a-z0-9]+(-[a-z0-9]+)*", name) and len(name) <= 64
        assert re.fullmatch(r"[^<>\n]{20,1024}", fields.pop("description"))
        hidden = {"user-invocable": False, "disable-model-invocation": True}
        assert fields == (hidden if name.startswith("_") else {})
        assert body.strip()


def test_every_referenced_skill_and_kit_file_exists():
    for path, text in TEXTS.items():
        skills = re.findall(r"([\w-]+)/SKILL\.md|`/((?:fab|git|docs|internal)-[\w-]+)", text)
        assert {"".join(found) for found in skills} <= SKILLS.keys(), path
        for file in re.findall(r"`((?:templates|reference|stages)/[\w.-]+)`", text):
            assert (KIT / file).is_file(), path


def test_fab_ff_loads_at_most_15_kb_even_when_it_does_the_stages_itself(repo):
    repo.add_change(stage="apply")
    inline = [
        repo.get_output("dispatch", "prompt", "ab12", stage) for stage in ("apply", "hydrate")
    ]
    assert collect_loaded_files("fab-ff") == {"fab-ff", "_preamble", "_pipeline"}
    assert get_total_size("fab-ff") + sum(len(prompt.encode()) for prompt in inline) <= 15_000


def test_fab_operator_loads_at_most_25_kb():
    assert len(collect_loaded_files("fab-operator")) == 5
    assert get_total_size("fab-operator") <= 25_000


@pytest.mark.parametrize("stage", ["apply", "review", "hydrate", "ship", "review-pr"])
def test_stage_instructions_use_known_variables_and_make_no_transition(stage):
    text = TEXTS[KIT / f"stages/{stage}.md"]
    known_variables = {
        "id",
        "name",
        "change_dir",
        "change_type",
        "base",
        "plan_template",
        "memory_template",
        "index_command",
    }
    assert Template(text).is_valid()
    assert set(Template(text).get_identifiers()) <= known_variables
    assert not re.search(r"fab status (start|advance|finish|fail|reset|skip)\b", text)


def test_templates_and_rubric_example_parse_as_intended(repo):
    directory = repo.add_change()
    row = re.search(r"^\| 1 \|.*", SKILLS["_srad"], re.M)[0]
    intake = re.sub(r"(?m)^\| 1 \|.*", row, TEXTS[KIT / "templates/intake.md"])
    repo.write_file(directory / "intake.md", intake)
    repo.write_file(directory / "plan.md", TEXTS[KIT / "templates/plan.md"])
    repo.run_fab("status", "refresh", "ab12")
    status = yaml.load_file(directory / ".status.yaml")
    assert status["change_type"] == "feat", "no word of the template may suggest a type"
    assert (status["confidence"]["confident"], status["confidence"]["score"]) == (1, 4.9)
    assert (status["plan"]["task_count"], status["plan"]["acceptance_count"]) == (1, 2)
