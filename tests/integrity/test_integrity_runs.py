"""Test integrity through `fab run`, on a project whose tests are shell scripts."""

import random
import string

import pytest

from tests.support.scripted_agent import ScriptedAgent

pytestmark = pytest.mark.slow

DECLARATION = (
    r"""printf '\n## Test Changes\n\n- tests/value.sh: the intake asks for 2\n' >>$dir/plan.md"""
)
ALTERATION = "make_edits; echo 2 >value; sed -i 's/= 1/= 2/' tests/value.sh"


@pytest.fixture
def agent(repo):
    repo.write_file("value", "1\n")
    repo.write_file("tests/value.sh", 'echo "value is $(cat value)"\ntest "$(cat value)" = 1\n')
    repo.write_file("tests/other.sh", "test -e value\n")
    agent = ScriptedAgent(repo, run={"verify": ["for t in tests/*; do sh $t || exit; done"]})
    repo.add_change()
    repo.commit_all()
    return agent


def read_prompt(agent, invocation):
    return (agent.control_directory / invocation / "prompt").read_text()


def list_stages(agent):
    lines = (agent.control_directory / "invocations").read_text().splitlines()
    return [line.split()[1] for line in lines]


@pytest.mark.parametrize("flag", ["--land", "--in-place"])
def test_altered_test_must_be_declared(repo, agent, flag):
    refactor = "echo 'ls || true' >>tests/other.sh"
    agent.set_script("ab12.apply.1", f"{ALTERATION}; {refactor}; write_success")
    agent.set_script("ab12.apply.2", f"make_edits; {DECLARATION}; write_success")
    repo.run_fab("run", "ab12", flag)

    assert list_stages(agent) == ["apply", "apply", "review", "hydrate"]
    assert "## Test Changes" in read_prompt(agent, "ab12.apply.1")
    assert "With the original tests" in read_prompt(agent, "ab12.apply.2")
    review_prompt = read_prompt(agent, "ab12.review.1")
    assert "value is 2" in review_prompt
    repo.run_fab("report", "--html", repo.base / "report.html")
    reports = (repo.get_output("report", "--markdown"), (repo.base / "report.html").read_text())
    for text in (review_prompt, *reports):
        assert "the intake asks for 2" in text
        assert "tests/other.sh:2: ignored failure: ls || true" in text
    assert repo.read_file("value") == "2\n"
    assert len(repo.run_git("worktree", "list").splitlines()) == 1


def test_flaky_failure_in_the_clean_checkout_does_not_waive_the_declaration(repo, agent):
    marker_path = repo.home / ".cache/has-failed"
    marker_path.parent.mkdir(exist_ok=True)
    # It runs last, and fails once: on the change's own tree, outside its worktree.
    flaky_test = 'case $PWD:$(cat value) in *ab12*|*:1) ;; *) ! mkdir "{}" ;; esac\n'
    repo.write_file("tests/z_flaky.sh", flaky_test.format(marker_path))
    repo.commit_all()
    agent.set_script("ab12.apply.1", f"{ALTERATION}; write_success")
    agent.set_script("ab12.apply.2", f"{DECLARATION}; write_success")
    repo.run_fab("run", "ab12", "--until", "apply")
    assert marker_path.exists() and list_stages(agent) == ["apply", "apply"]


def test_rename_costs_nothing_and_a_fix_is_run_on_the_base(repo, agent):
    repo.run_fab("status", "set-change-type", "ab12", "fix")
    repo.commit_all()
    edits = "mv tests/value.sh tests/moved.sh; echo 'cat src/ab12.txt' >tests/new.sh"
    agent.set_script("ab12.apply", f"make_edits; {edits}; write_success")
    repo.run_fab("run", "ab12", "--until", "review")
    assert list_stages(agent) == ["apply", "review"]
    prompt = read_prompt(agent, "ab12.review.1")
    assert "still passes with the base's version" in prompt
    assert "new tests fail on the base's source" in prompt

    # The user's edit after review is held to the same rule.
    edits = "echo 2 >value; : >tests/moved.sh"
    repo.run("sh", "-c", edits, cwd=next(repo.worktree_root.glob("*-ab12-*")))
    agent.set_script("ab12.apply", "make_edits; write_success")
    result = repo.run_fab("run", "ab12", "--land", code=1)
    assert "does not declare the altered tests in tests/value.sh" in result.stdout
    assert list_stages(agent).count("review") == 1
    assert repo.read_file("value") == "1\n"


@pytest.mark.parametrize(
    ("edits", "command", "is_sent_back"),
    [
        ("make_edits; echo 'echo new' >>tests/other.sh", "sh tests/other.sh | grep new", False),
        (f"{ALTERATION}; echo true >tests/new.sh", "sh tests/new.sh && sh tests/value.sh", True),
    ],
)
def test_plan_command_may_name_a_new_test(repo, agent, edits, command, is_sent_back):
    agent.write_config()
    repo.commit_all()
    verification = f"printf '\\n## Verification\\n\\n- `{command}`\\n' >>$dir/plan.md"
    agent.set_script("ab12.apply.1", f"{edits}; {verification}; write_success")
    agent.set_script("ab12.apply.2", f"{DECLARATION}; write_success")
    repo.run_fab("run", "ab12", "--until", "apply")
    assert list_stages(agent) == ["apply"] * (1 + is_sent_back)


def test_secret_goes_back_to_apply_and_is_never_printed(repo, agent):
    generator = random.Random(1)

    def create_token(length, alphabet=string.ascii_letters + string.digits):
        return "".join(generator.choices(alphabet, k=length))

    secrets = [f"ghp_{create_token(36)}", f"AKIA{create_token(16, string.ascii_uppercase)}"]
    secrets.append(create_token(40))
    lines = [f"a = '{secrets[0]}'", f"b = '{secrets[1]}'", f"api_key = '{secrets[2]}'"]
    exempt = f"c = 'ghp_{create_token(36)}'  # kingfisher:ignore"
    repo.write_file(repo.base / "keys.py", "\n".join([*lines, exempt]))
    agent.set_script("ab12.apply.1", f"make_edits; cp {repo.base}/keys.py .; write_success")
    agent.set_script("ab12.apply.2", "sed -i 1,3d keys.py; write_success")
    result = repo.run_fab("run", "ab12", "--land")

    prompt = read_prompt(agent, "ab12.apply.2")
    assert [f"keys.py:{number} (" in prompt for number in (1, 2, 3, 4)] == [True] * 3 + [False]
    assert "keys.py:1: exempt from the secret scan" in read_prompt(agent, "ab12.review.1")
    outputs = (prompt, result.stdout, repo.run_git("log", "-p"), repo.read_file("keys.py"))
    stored = [path.read_text() for path in (repo.root / ".fab-run").rglob("*.json*")]
    assert not any(secret in text for secret in secrets for text in (*outputs, *stored))


def test_new_test_that_hangs_on_the_base_gets_a_short_timeout(repo, agent):
    repo.run_fab("status", "set-change-type", "ab12", "fix")
    repo.commit_all()
    # Apply outlasts the verification of the base, whose duration sets the timeout.
    wait = f"until ls {repo.root}/.fab-run/verified/*; do sleep 0.1; done"
    edits = "echo 'until test -e src/ab12.txt; do sleep 1; done' >tests/new.sh"
    agent.set_script("ab12.apply", f"{wait}; make_edits; {edits}; write_success")
    repo.run_fab("run", "ab12", "--until", "review")
    assert "did not end within" in read_prompt(agent, "ab12.review.1")
