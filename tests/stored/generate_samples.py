"""Write format_1/ with the released commit: `python -m tests.stored.generate_samples`.

The samples are a fixed record of what users have on disk. Run this only to add a sample, and commit
only the new files. Temporary paths and the boot id are replaced; nothing else is edited.
"""

import json
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.stored.json_commands import ASK_QUESTION, PRINT_USAGE, run_json_commands
from tests.stored.release import REPOSITORY_ROOT, export_release
from tests.stored.support import SAMPLE_DIRECTORY, SANDBOX_PLACEHOLDER, wait_until
from tests.support.sandbox import Sandbox
from tests.support.scripted_agent import ScriptedAgent

BOOT_ID_PLACEHOLDER = "00000000-0000-4000-8000-000000000000"
# A run reports these two stops without saving them, so the released classes write them.
SAVE_STOP = """
import sys
from pathlib import Path
from fab.pipeline.ledger import Claim, Stop, Why
from fab.project import Project
claim = Claim(Project(Path.cwd()), "ab12", "260101-ab12-add-thing")
claim.save(stop=Stop(Why(sys.argv[1]), sys.argv[2]))
claim.release()
"""


class Recorder:
    """A sandbox whose `fab` is the released `program`, and the means to save its files."""

    def __init__(self, sandbox, program):
        self.box = sandbox
        self.program = program
        (sandbox.bin / "fab").symlink_to(program)

    def create_project(self):
        self.agent = ScriptedAgent(self.box.create_project())
        self.box.add_change()
        self.box.commit_all()

    def configure(self, provider=None, **sections):
        self.agent.write_config(provider, **sections)
        self.box.commit_all()

    def write_sample(self, name, text):
        replacements = {
            re.escape(str(self.box.base)): SANDBOX_PLACEHOLDER,
            re.escape(str(self.program.parents[2])): "/release",
            re.escape(str(REPOSITORY_ROOT)): "/source",
            re.escape(self.box.base.name): "sandbox",
            Path("/proc/sys/kernel/random/boot_id").read_text().strip(): BOOT_ID_PLACEHOLDER,
        }
        for pattern, replacement in replacements.items():
            text = re.sub(pattern, replacement, text)
        path = SAMPLE_DIRECTORY / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def save_file(self, name, path):
        self.write_sample(name, self.box.read_file(path))

    def save_directory(self, name, directory):
        directory = self.box.root / directory
        for path in directory.rglob("*"):
            if path.is_file() and not path.name.endswith(("lock", ".typing")):
                self.save_file(f"{name}/{path.relative_to(directory)}", path)

    def read_ledger(self, key="ab12"):
        path = self.box.root / f".fab-run/changes/{key}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def save_ledger(self, name, required_field, key="ab12"):
        assert required_field in self.read_ledger(key), (name, self.read_ledger(key))
        self.save_file(f"ledgers/{name}.json", f".fab-run/changes/{key}.json")

    def save_stop(self, code, *arguments, key="ab12"):
        output = self.box.get_output("run", key, *arguments, code=1)
        assert self.read_ledger(key).get("stop", {}).get("why") == code, output
        self.save_ledger(f"stop_{code}", "stop", key)

    def save_stop_directly(self, code, reason):
        self.box.run(self.program.with_name("python"), "-I", "-c", SAVE_STOP, code, reason)
        self.save_ledger(f"stop_{code}", "stop")

    def kill_run_when(self, condition, *arguments):
        process = self.box.spawn("fab", "run", "ab12", *arguments)
        wait_until(condition)
        process.kill()
        process.wait()

    def kill_run_at(self, stage, *arguments, count=1):
        self.kill_run_when(
            lambda: self.agent.list_invocations("ab12").count(stage) >= count, *arguments
        )


def record_worker_stops(recorder):
    scripts = {
        "worker": "echo 'It broke'; exit 1",
        "result": "write_result 'status: [unclosed'",
        "login": "echo 'Invalid API key'; exit 1",
        "question": ASK_QUESTION,
    }
    for code, script in scripts.items():
        recorder.agent.set_script("ab12.apply", script)
        recorder.save_stop(code)
    recorder.box.run_fab("pause", "resolve", "ab12", "--answer", "Spaces")
    recorder.save_directory("answers", ".fab-run/answers")
    recorder.agent.set_script("ab12.apply", "wait_barrier forever")
    recorder.kill_run_at("apply", count=len(recorder.agent.list_invocations()) + 1)
    recorder.save_ledger("answers", "answers")


def record_unstarted_stops(recorder):
    recorder.save_stop_directly("claimed", "another run (pid 4242) is driving it")
    recorder.save_stop_directly("dependency", "it waits for cd34, which has stopped")
    recorder.box.write_file("fab/changes/260101-ab12-add-thing/intake.md", "# Intake: Vague\n")
    recorder.save_stop("gate")


def record_rework(recorder):
    recorder.agent.set_script("ab12.review", "write_rejection wrong")
    recorder.save_stop("rework")
    recorder.agent.set_script("ab12.apply", "wait_barrier forever")
    recorder.kill_run_at("apply", count=recorder.agent.list_invocations("ab12").count("apply") + 1)
    recorder.save_ledger("rework", "rework")


def record_tampering(recorder):
    recorder.agent.set_script("ab12.review", "echo edited >src/ab12.txt; make_edits; write_success")
    recorder.save_stop("tampered")


def record_human_item(recorder):
    item = r"printf '\n### Human\n\n- [ ] A-002 It looks right\n' >>$dir/plan.md"
    recorder.agent.set_script("ab12.apply", f"make_edits; {item}; write_success")
    recorder.save_stop("human")


def record_failed_hook(recorder):
    recorder.configure(stage_hooks={"apply": {"post": "echo 'No licence'; false"}})
    recorder.save_stop("command")
    recorder.save_ledger("hook_due", "hook_due")


def record_error(recorder):
    prompt = ".fab-dispatch/ab12/review-prompt.md"
    recorder.agent.set_script(
        "ab12.apply", f"make_edits; ln -s missing/prompt {prompt}; write_success"
    )
    recorder.save_stop("error")


def record_budget(recorder):
    recorder.configure({"reports_cost": True})
    recorder.agent.set_script("ab12.apply", f"make_edits; write_success; {PRINT_USAGE}")
    recorder.agent.set_script(
        "ab12.review", f"wait_barrier review; make_edits; write_success; {PRINT_USAGE}"
    )
    recorder.kill_run_at("review", "--budget", "0.7")
    recorder.save_ledger("run_cost", "run_cost")
    recorder.save_ledger("working", "working")
    recorder.agent.release_barrier("review")
    recorder.save_stop("budget", "--budget", "0.7")


def record_conflict(recorder):
    sandbox = recorder.box
    recorder.agent.set_script("ab12.apply.1", "make_edits; echo ours >shared; write_success")
    recorder.agent.set_script(
        "ab12.apply.2", "wait_barrier merge; echo both >shared; make_edits; write_success"
    )
    sandbox.run_fab("run", "ab12")
    recorder.save_ledger("sealed", "sealed")
    sandbox.write_file("shared", "theirs\n")
    sandbox.commit_all()
    recorder.kill_run_at("apply", "--land", count=2)
    recorder.save_ledger("conflict_rework", "conflicts")
    sandbox.write_file("shared", "theirs again\n")
    sandbox.commit_all()
    recorder.agent.release_barrier("merge")
    recorder.save_stop("conflict", "--land")


def record_landing(recorder):
    sandbox = recorder.box
    sandbox.add_change("cd34")
    sandbox.run_fab("run", "cd34")
    recorder.save_ledger("parted", "parted", "cd34")
    sandbox.write_file("fab/project/constitution.md", "# Edited\n")
    recorder.save_stop("landing", "--land")
    sandbox.run_git("checkout", "fab/project/constitution.md")
    # The hook runs inside the fast-forward, the only time at which advancing.json exists.
    copy = f"cp {sandbox.root}/.fab-run/advancing.json {sandbox.base} 2>/dev/null"
    real_git = Path(sandbox.run("sh", "-c", "command -v git").stdout.strip())
    sandbox.write_script("git", f'{copy}; exec {real_git} "$@"')
    sandbox.run_fab("run", "ab12", "--land")
    recorder.save_ledger("landed", "landed")
    recorder.save_file("advancing.json", sandbox.base / "advancing.json")


def record_race(recorder):
    recorder.agent.set_script(
        "ab12.apply",
        "case $PWD in *.1) wait_barrier forever;; esac; wait_barrier go; make_edits; write_success",
    )
    recorder.kill_run_at("apply", "--best-of", "2", count=2)
    recorder.save_ledger("race", "race")
    recorder.save_ledger("race_candidate", "working", "ab12.1")
    # `winner` is set only while the candidates' worktrees are being removed.
    sandbox = recorder.box
    ledger = sandbox.root / ".fab-run/changes/ab12.json"
    real_git = Path(sandbox.run("sh", "-c", "command -v git").stdout.strip())
    sandbox.write_script(
        "git", f'grep -q winner {ledger} && cp {ledger} {sandbox.base}; exec {real_git} "$@"'
    )
    recorder.agent.release_barrier("go")
    sandbox.run_fab("run", "ab12")
    recorder.save_file("ledgers/race_winner.json", sandbox.base / ledger.name)


def record_in_place(recorder):
    recorder.box.run_fab("run", "ab12", "--in-place")
    recorder.save_ledger("in_place", "in_place")


def record_hold(recorder):
    recorder.agent.set_script(
        "ab12.apply", "echo 'API Error: 429 rate limit; try again in 3600s'; exit 1"
    )
    recorder.kill_run_when(lambda: "is held until" in recorder.read_ledger().get("waiting", ""))
    recorder.save_ledger("waiting", "waiting")
    recorder.save_file("holds.json", ".fab-run/holds/holds.json")


def record_json_commands(recorder):
    sandbox = recorder.box
    for name, output in run_json_commands(sandbox).items():
        text = json.dumps(output, indent=2, ensure_ascii=False)
        recorder.write_sample(f"json_output/{name}.json", text + "\n")
    for kind, change_id in {"headless": "cd34", "pane": "ab12", "host": "ef56"}.items():
        recorder.save_directory(f"dispatch/{kind}", f".fab-dispatch/{change_id}")
    recorder.save_directory("dispatch/pipeline", ".fab-dispatch/gh78")
    recorder.save_directory("change", "fab/changes/260101-gh78-add-thing")
    for name in ("events.jsonl", "metrics.jsonl", "guard.jsonl"):
        recorder.save_file(name, f".fab-run/{name}")
    for name in ("bus", "notify"):
        recorder.save_directory(name, f".fab-run/{name}")
    [state_path] = sandbox.home.glob(".local/state/fab/operator/*.yaml")
    recorder.save_file("operator_state.yaml", state_path)


@contextmanager
def open_recorder(program):
    with Sandbox() as sandbox:
        yield Recorder(sandbox, program)


PIPELINE_SCENARIOS = (
    record_worker_stops,
    record_unstarted_stops,
    record_rework,
    record_tampering,
    record_human_item,
    record_failed_hook,
    record_error,
    record_budget,
    record_conflict,
    record_landing,
    record_race,
    record_in_place,
    record_hold,
)


def main(names):
    """Run the scenarios in `names`, or all of them if it is empty."""
    with tempfile.TemporaryDirectory() as directory:
        program = export_release(Path(directory))
        for scenario in (*PIPELINE_SCENARIOS, record_json_commands):
            if names and scenario.__name__ not in names:
                continue
            with open_recorder(program) as recorder:
                if scenario in PIPELINE_SCENARIOS:
                    recorder.create_project()
                scenario(recorder)


if __name__ == "__main__":
    main(sys.argv[1:])
