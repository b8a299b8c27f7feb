"""Runs that the released commit began are finished by the current code.

The assertions cover outcomes only: the files on main, the stages that ran, and the worktrees left.
"""

import pytest

from tests.stored.json_commands import ASK_QUESTION
from tests.stored.release import export_release
from tests.stored.support import wait_until
from tests.support.sandbox import is_process_alive
from tests.support.scripted_agent import ScriptedAgent

pytestmark = pytest.mark.slow

STAGES = ["apply", "review", "hydrate"]


class Upgrade:
    """A project with the committed change ab12, in which both versions of fab can be run."""

    def __init__(self, sandbox, released_program):
        self.sandbox = sandbox
        self.released_program = released_program
        self.agent = ScriptedAgent(sandbox)
        sandbox.add_change("ab12")
        sandbox.commit_all()

    def run_released(self, *arguments, code=0):
        self.sandbox.run(self.released_program, *arguments, code=code)

    def kill_released_run_at(self, stage, *arguments, count=1):
        """Kill the released `fab run` once invocation `count` of `stage` has started.

        Return the pid of that invocation's worker, which keeps running.
        """
        process = self.sandbox.spawn(self.released_program, "run", "ab12", *arguments)
        worker_pid = self.agent.wait_for_invocation(f"ab12 {stage}", count)
        process.kill()
        process.wait()
        assert self.get_worktree().is_dir()
        return worker_pid

    def land_all(self):
        self.sandbox.run_fab("run", "--all", "--land")

    def land_all_adopting(self, worker_pid, barrier_name):
        """Land with the current code, and release `barrier_name` after it adopts the worker."""
        process = self.sandbox.spawn("fab", "run", "--all", "--land", "--json")
        output = ""
        for line in process.stdout:
            output += line
            if '"worker-adopted"' in line:
                break
        assert is_process_alive(worker_pid), output
        self.agent.release_barrier(barrier_name)
        output += process.stdout.read() + process.stderr.read()
        assert process.wait() == 0, output

    def get_worktree(self, change_id="ab12"):
        return self.sandbox.root / ".fab-worktrees" / get_change_name(change_id)

    def read_from_main(self, path):
        return self.sandbox.run_git("show", f"main:{path}")

    def assert_landed(self, change_id="ab12", stages=STAGES):
        """Assert that exactly `stages` ran, and that the last apply's work is on main."""
        assert self.agent.list_invocations(change_id) == stages
        assert self.read_from_main(f"src/{change_id}.txt") == f"turn {stages.count('apply')}"
        self.assert_finished(change_id)

    def assert_finished(self, change_id="ab12"):
        name = get_change_name(change_id)
        assert "hydrate: done" in self.read_from_main(f"fab/changes/{name}/.status.yaml")
        assert "# Intake" in self.read_from_main(f"fab/changes/{name}/intake.md")
        assert "- [x] A-001" in self.read_from_main(f"fab/changes/{name}/plan.md")
        assert self.sandbox.run_git("status", "--porcelain") == ""
        self.assert_no_worktree(change_id)

    def assert_no_worktree(self, change_id="ab12"):
        name = get_change_name(change_id)
        assert list(self.sandbox.root.glob(f".fab-worktrees/{name}*")) == []
        assert name not in self.sandbox.run_git("worktree", "list")


def get_change_name(change_id):
    return f"260101-{change_id}-add-thing"


@pytest.fixture(scope="session")
def released_program(tmp_path_factory):
    return export_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def upgrade(repo, released_program):
    return Upgrade(repo, released_program)


def test_isolated_child_processes_import_the_exported_packages(sandbox, released_program):
    script = "import fab, readiness, supervisor as s; print(fab, readiness, s, sep='\\n')"
    modules = sandbox.run(
        released_program.with_name("python"), "-I", "-c", script
    ).stdout.splitlines()
    assert [str(released_program.parents[2]) in module for module in modules] == [True] * 3


@pytest.mark.parametrize("stage", STAGES)
def test_a_running_worker_is_adopted(upgrade, stage):
    upgrade.agent.set_script(f"ab12.{stage}.1", "wait_barrier upgrade; make_edits; write_success")
    worker_pid = upgrade.kill_released_run_at(stage, "--land")
    upgrade.land_all_adopting(worker_pid, "upgrade")
    upgrade.assert_landed()


@pytest.mark.parametrize("stage", STAGES)
def test_the_result_of_a_worker_that_exited_is_collected(upgrade, stage):
    upgrade.agent.set_script(f"ab12.{stage}.1", "wait_barrier upgrade; make_edits; write_success")
    worker_pid = upgrade.kill_released_run_at(stage, "--land")
    upgrade.agent.release_barrier("upgrade")
    wait_until(lambda: not is_process_alive(worker_pid))
    upgrade.land_all()
    upgrade.assert_landed()


@pytest.mark.parametrize("answered_by", ["released", "current"])
def test_a_question_is_answered(upgrade, answered_by):
    upgrade.agent.set_script("ab12.apply.1", f"echo draft >draft.txt; {ASK_QUESTION}")
    upgrade.run_released("run", "ab12", code=1)
    run_fab = upgrade.run_released if answered_by == "released" else upgrade.sandbox.run_fab
    run_fab("pause", "resolve", "ab12", "--answer", "Four spaces")
    upgrade.land_all()
    upgrade.assert_landed(stages=["apply", *STAGES])
    assert "Four spaces" in upgrade.agent.read_prompt("ab12.apply.2")
    assert upgrade.read_from_main("draft.txt") == "draft"


def test_a_human_item_blocks_until_it_is_ticked(upgrade):
    add_item = r"printf '\n### Human\n\n- [ ] A-002 It looks right\n' >>$dir/plan.md"
    upgrade.agent.set_script("ab12.apply", f"make_edits; {add_item}; write_success")
    upgrade.run_released("run", "ab12", code=1)
    upgrade.sandbox.run_fab("run", "--all", "--land", code=1)
    assert upgrade.agent.list_invocations("ab12") == ["apply", "review"]
    plan = upgrade.get_worktree() / "fab/changes" / get_change_name("ab12") / "plan.md"
    plan.write_text(plan.read_text().replace("[ ] A-002", "[x] A-002"))
    upgrade.land_all()
    upgrade.assert_landed()


def test_a_finished_change_with_a_committed_directory_lands(upgrade):
    upgrade.run_released("run", "ab12")
    upgrade.land_all()
    upgrade.assert_landed()


def test_a_finished_change_with_an_uncommitted_directory_lands(upgrade):
    upgrade.sandbox.add_change("cd34")
    upgrade.run_released("run", "cd34")
    assert '"parted"' in upgrade.sandbox.read_file(".fab-run/changes/cd34.json")
    upgrade.land_all()
    upgrade.assert_landed("cd34")


def test_a_finished_change_lands_with_its_finished_dependency(upgrade):
    upgrade.sandbox.add_change("cd34", extra="depends_on: [ab12]\n")
    upgrade.sandbox.commit_all()
    upgrade.agent.set_script(
        "cd34.apply", "cp src/ab12.txt copy.txt && make_edits && write_success"
    )
    upgrade.run_released("run", "ab12", "cd34")
    upgrade.land_all()
    upgrade.assert_landed("ab12")
    upgrade.assert_landed("cd34")
    assert upgrade.read_from_main("copy.txt") == "turn 1"


def test_a_conflict_rework_is_finished(upgrade):
    sandbox = upgrade.sandbox
    upgrade.agent.set_script("ab12.apply.1", "make_edits; echo ours >shared.txt; write_success")
    upgrade.agent.set_script(
        "ab12.apply.2", "wait_barrier upgrade; echo both >shared.txt; make_edits; write_success"
    )
    upgrade.run_released("run", "ab12")
    sandbox.write_file("shared.txt", "theirs\n")
    sandbox.write_file("other.txt", "theirs\n")
    sandbox.commit_all()
    worker_pid = upgrade.kill_released_run_at("apply", "--land", count=2)
    merge_head = sandbox.run_git("rev-parse", "MERGE_HEAD", cwd=upgrade.get_worktree())
    assert merge_head == sandbox.run_git("rev-parse", "main")
    upgrade.land_all_adopting(worker_pid, "upgrade")
    upgrade.assert_landed(stages=STAGES * 2)
    assert upgrade.read_from_main("shared.txt") == "both"
    assert upgrade.read_from_main("other.txt") == "theirs"


def test_best_of_run_is_finished(upgrade):
    script = (
        "case $PWD in *.1) wait_barrier forever ;; esac; wait_barrier upgrade; "
        "make_edits; echo ${PWD##*.} >winner"
    )
    upgrade.agent.set_script("ab12.apply", f"{script}; write_success")
    upgrade.kill_released_run_at("apply", "--best-of", "2", count=2)
    worker_pids = [upgrade.agent.wait_for_invocation("ab12 apply", count) for count in (1, 2)]
    upgrade.agent.release_barrier("upgrade")
    upgrade.land_all()
    assert upgrade.agent.list_invocations("ab12") == ["apply", *STAGES]
    assert upgrade.read_from_main("winner") == "2"
    upgrade.assert_finished()
    assert not any(map(is_process_alive, worker_pids))


def test_run_is_discarded_and_restarted(upgrade):
    upgrade.agent.set_script(
        "ab12.apply.1", "make_edits; echo discarded >discarded.txt; write_success"
    )
    upgrade.agent.set_script("ab12.review.1", "wait_barrier forever")
    worker_pid = upgrade.kill_released_run_at("review")
    upgrade.sandbox.run_fab("run", "--discard", "ab12")
    assert not is_process_alive(worker_pid)
    upgrade.assert_no_worktree()
    assert upgrade.sandbox.run_git("branch", "--format=%(refname:short)") == "main"
    upgrade.land_all()
    upgrade.assert_landed(stages=["apply", "review", *STAGES])
    assert upgrade.sandbox.run_git("ls-tree", "main", "discarded.txt") == ""
