"""The demo's scripted agent. It runs each stage from `sample_features.FEATURES`, with no model.

It edits the code, runs the tests and runs the program, so the review verdict reflects real output.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from fab.demo.sample_features import FEATURES, DemoFeature

STAGE_DELAY_S = 0.6
_UNKNOWN_REQUEST_OUTCOME: dict[str, object] = {
    "status": "failure",
    "summary": "The demo's scripted agent implements only the items of todo.md.",
}
_INTAKE = """\
# Intake: the {command} command

## What Changes

A new command, `{command}`, that {purpose}.

## Assumptions

| # | Grade | Decision | Rationale | Scores |
|---|-------|----------|-----------|--------|
| 1 | Certain | One module for each command | As `shout` is | S:90 R:95 A:90 D:90 |
"""


def run_demo_stage(prompt: str) -> str:
    """Run the stage named by FAB_WORKER_STAGE, write its result file and return its summary."""
    stage = os.environ["FAB_WORKER_STAGE"]
    change_directory = next(Path("fab/changes").glob(f"*-{os.environ['FAB_WORKER_CHANGE']}-*"))
    request, plan_path = (change_directory / "request.md").read_text(), change_directory / "plan.md"
    feature = next((each for each in FEATURES if each.sentence in request), None)
    time.sleep(STAGE_DELAY_S)
    handlers = {
        "intake": _run_intake,
        "apply": _run_apply,
        "review": _run_review,
        "hydrate": _run_hydrate,
    }
    outcome = handlers[stage](feature, plan_path, prompt) if feature else _UNKNOWN_REQUEST_OUTCOME
    result = {"stage": stage, "status": "success"} | outcome
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in result.items())
    Path(os.environ["FAB_WORKER_RESULT"]).write_text("".join(lines))
    return str(result["summary"])


def _run_intake(feature: DemoFeature, plan_path: Path, prompt: str) -> dict[str, object]:
    plan_path.with_name("intake.md").write_text(_INTAKE.format(**feature._asdict()))
    dependencies = [f"add-{feature.required_command}-command"] if feature.required_command else []
    return {"summary": "Wrote the intake.", "size": "standard", "depends_on": dependencies}


def _run_apply(feature: DemoFeature, plan_path: Path, prompt: str) -> dict[str, object]:
    name, (input_text, expected) = feature.command, feature.test_case
    body = (
        feature.defective_body
        if feature.defective_body and "## Rework" not in prompt
        else feature.body
    )
    Path(f"textkit/{name}.py").write_text(f"def run(text):\n    {body}\n")
    Path(f"tests/test_{name}.py").write_text(
        f"import unittest\n\nfrom textkit import {name}\n\n\nclass Test(unittest.TestCase):\n"
        f"    def test_{name}(self):\n"
        f"        self.assertEqual({name}.run({input_text!r}), {expected!r})\n"
    )
    test_command = [sys.executable, "-B", "-m", "unittest"]
    plan_path.write_text(
        f"# Plan: {name}\n\n## Tasks\n\n- [x] T001 Write `textkit/{name}.py` and its test\n\n"
        "## Acceptance\n\n"
        f"- [ ] A-001 {feature.review_case[0]!r} gives {feature.review_case[1]!r}\n\n"
        f"## Verification\n\n```sh\n{shlex.join(test_command)}\n```\n\n"
        "## Decisions\n\n- Use only the standard library, as `shout` does.\n"
    )
    if subprocess.run(test_command, capture_output=True).returncode:
        return {"status": "failure", "summary": "The tests fail."}
    return {"summary": f"Added the {name} command; the tests pass."}


def _run_review(feature: DemoFeature, plan_path: Path, prompt: str) -> dict[str, object]:
    input_text, expected = feature.review_case
    command = [sys.executable, "-B", "-m", "textkit", feature.command, input_text]
    actual = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    if actual != expected:
        finding = f"textkit/{feature.command}.py: {input_text!r} gives {actual!r}, not {expected!r}"
        return {"summary": finding, "verdict": "fail", "findings": {"must_fix": [finding]}}
    plan_path.write_text(plan_path.read_text().replace("- [ ] A-", "- [x] A-"))
    return {"summary": "It does what the intake asks.", "verdict": "pass"}


def _run_hydrate(feature: DemoFeature, plan_path: Path, prompt: str) -> dict[str, object]:
    description = f"`{feature.command}` {feature.purpose}"
    Path(f"docs/memory/commands/{feature.command}.md").write_text(
        f'---\ntype: memory\ndescription: "{description}"\n---\n'
        f"# {feature.command}\n\n{description}.\n"
    )
    return {"summary": description}


if __name__ == "__main__":
    print(run_demo_stage(sys.stdin.read()))
