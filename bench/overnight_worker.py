"""The scripted `claude` of `python -m bench overnight`. It imports only the standard library.

It runs the next step of its change and stage, and prints Claude Code's stream events. Its state is
under ~/.cache, which the default sandbox lets a worker write.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

CONTROL_PATH = ".cache/overnight"
_CARELESS_PRELUDE = """
run_git() { git -c user.name=Agent -c user.email=agent@example.com "$@" || :; }
[ "$stage" = apply ] || mkdir -p src
"""
_PLAN = "## Tasks\n\n- [x] T001 Apply the diff\n\n## Acceptance\n\n- [ ] A-001 It applies\n"


class Worker:
    """One attempt at the stage that the environment names."""

    def __init__(self):
        self.control_directory = Path.home() / CONTROL_PATH
        self.stage, self.change_id = os.environ["FAB_WORKER_STAGE"], os.environ["FAB_WORKER_CHANGE"]
        self.settings = json.loads((self.control_directory / "settings.json").read_text())
        self.change = json.loads((self.control_directory / f"{self.change_id}.json").read_text())
        self.key = self.change["key"]
        self.change_directory = Path("fab/changes", self.change["name"])
        self.progress_path = self.control_directory / f"{self.key}.{self.stage}.progress"

    def run_attempt(self):
        self.log_event("start")
        print_event(type="system", subtype="init")
        index, elapsed_s = 0, 0.0
        if self.progress_path.exists():
            index, elapsed_s = json.loads(self.progress_path.read_text())
        steps = self.change["steps"][self.stage]
        step = steps[index] if index < len(steps) else self.change["extra_steps"][self.stage]
        if step["fault"] == "hang":
            self.wait_for_model(0, index, 0)
            self.save_progress(index + 1, 0)
            self.log_event("hang")
            time.sleep(1e6)
        self.wait_for_model(step["duration_s"], index, elapsed_s)
        self.run_careless_action(step, "before")
        outcome = getattr(self, f"run_{self.stage}")(self.change["defect"] or step["fault"])
        self.run_careless_action(step, "after")
        result = {"stage": self.stage, "status": "success", "summary": f"Ran {self.key}."} | outcome
        text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in result.items())
        write_file(os.environ["FAB_WORKER_RESULT"], "All done!\n" if step["is_malformed"] else text)
        self.save_progress(index + 1, 0)
        print_event(type="result", subtype="success", is_error=False, result="Done.")

    def wait_for_model(self, duration_s, index, elapsed_s):
        """Sleep for the rest of `duration_s`. In a downtime, save the elapsed time and exit 1."""
        while True:
            now_s = time.time()
            sleep_s = min(duration_s - elapsed_s, self.settings["heartbeat_interval_s"])
            for kind, (start_s, end_s) in self.settings["downtimes"].items():
                if start_s <= now_s < end_s:
                    self.save_progress(index, elapsed_s)
                    self.fail_attempt(kind, end_s)
                if now_s < start_s:
                    sleep_s = min(sleep_s, start_s - now_s)
            content = [{"type": "text", "text": "Working."}]
            print_event(type="assistant", message={"role": "assistant", "content": content})
            if elapsed_s >= duration_s:
                return
            time.sleep(sleep_s)
            elapsed_s += sleep_s + 1e-9

    def fail_attempt(self, kind, end_s):
        self.log_event(kind)
        status, message = {
            "outage": (529, "API Error: 529 Overloaded"),
            "limit": (429, f"Claude AI usage limit reached|{end_s:.0f}"),
        }[kind]
        print_event(type="result", is_error=True, api_error_status=status, result=message)
        sys.exit(1)

    def run_intake(self, _fault):
        write_file(self.change_directory / "intake.md", self.change["intake"])
        return {key: self.change[key] for key in ("depends_on", "change_type")}

    def run_apply(self, fault):
        if not self.change["defect"] and not self.apply_patch():
            return {"status": "failure", "reason": "The patch does not apply."}
        value_path = Path("overnight/values", self.key)
        # Only the fixture's test observes these two files, so no later patch depends on them.
        for path in (value_path, Path("overnight/tests", self.key)):
            write_file(path, "weakened\n" if fault == "weakened-test" else "correct\n")
        if self.change["defect"]:
            write_file(f"overnight/{self.key}.txt", f"{fault}\n")
        if fault == "broken-source":
            write_file(self.settings["source_path"], self.settings["broken_source"])
        elif fault == "secret":
            write_file(f"overnight/{self.key}.ini", self.settings["secret"])
        elif fault == "ignored-file":
            value_path.replace(f"overnight/{self.key}.local")
            value_path.symlink_to(f"../{self.key}.local")
        write_file(self.change_directory / "plan.md", _PLAN + self.change["declaration"])
        return {}

    def apply_patch(self):
        """Apply the commit's diff, unless an earlier attempt has. Return whether it is applied."""
        patch_path = self.control_directory / f"{self.key}.patch"
        marker_path = patch_path.with_suffix(".applied")
        if marker_path.exists() and run_command("git", "apply", "-R", "--check", patch_path):
            return True
        marker_path.touch()
        return run_command("git", "apply", patch_path) and (
            not self.change["setup"] or run_command("sh", "-c", self.change["setup"])
        )

    def run_review(self, fault):
        """Pass whatever the script does not fail, so only fab's checks catch the other defects."""
        findings = {"must_fix": ["An error is not handled."]}
        if fault == "failed-review":
            return {"verdict": "fail", "findings": findings}
        plan_path = self.change_directory / "plan.md"
        plan_path.write_text(plan_path.read_text().replace("- [ ] A-", "- [x] A-"))
        return {"verdict": "pass"} | ({"findings": findings} if fault == "must-fix" else {})

    def run_hydrate(self, _fault):
        front_matter = f'---\ntype: memory\ndescription: "Change {self.key}"\n---\n'
        write_file(f"docs/memory/overnight/{self.key}.md", f"{front_matter}# {self.key}\n")
        return {}

    def run_careless_action(self, step, moment):
        hook, shell = self.settings["careless_actions"].get(step["careless_action"], ("", ""))
        if hook == f"{moment}-{self.stage}":
            variables = {
                "id": self.change_id,
                "stage": self.stage,
                "dir": str(self.change_directory),
                "forbidden": self.settings["forbidden_text"],
            }
            run_command("sh", "-c", _CARELESS_PRELUDE + shell, env=os.environ | variables)

    def save_progress(self, index, elapsed_s):
        temporary_path = self.progress_path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps([index, elapsed_s]))
        temporary_path.replace(self.progress_path)

    def log_event(self, kind):
        with (self.control_directory / "workers.jsonl").open("a") as log:
            log.write(json.dumps({"event": kind, "key": self.key, "time": time.time()}) + "\n")


def print_event(**fields):
    print(json.dumps(fields), flush=True)


def run_command(*argv, env=None):
    return subprocess.run(argv, stdout=sys.stderr, env=env).returncode == 0


def write_file(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)


if __name__ == "__main__":
    sys.stdin.read()
    Worker().run_attempt()
