"""Stage prompts: the kit's instructions, combined with the context of one attempt."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from string import Template

from fab.change.resolve import Change
from fab.change.status import SPIKE_TYPE, read_status
from fab.config.cascade import load_config
from fab.execution.message_delivery import build_messages_note
from fab.execution.prompt_sections import build_sections
from fab.execution.section_context import SectionContext, format_list, quote_text
from fab.formats import get_formats
from fab.kit_files import get_bundled_kit_dir, get_kit_dir
from fab.run_state.dispatch_lookup import get_dispatch
from fab.run_state.messages import read_messages
from fab.run_state.model import RunState
from fab.run_state.store import read_run_state
from fab.stage import Stage
from fab.worktrees.in_place import get_diff_base
from supervisor.errors import FabError
from supervisor.storage import files

_PROJECT_RULE_FILES = (
    "config.yaml",
    "constitution.md",
    "context.md",
    "code-quality.md",
    "code-review.md",
)
_RESULT_FIELDS = {
    Stage.INTAKE: "size: standard\ndepends_on: []\nchange_type: feat\n",
    Stage.REVIEW: (
        "verdict: pass\n"
        "findings:\n"
        "  must_fix: []\n"
        "  should_fix:\n"
        "    - |\n"
        "      path:line, the defect, and the correct behaviour\n"
        "  nice_to_have: []\n"
    ),
    Stage.SHIP: "pr: <the pull request's URL>\n",
}
_RESOLUTION_INSTRUCTIONS = {Stage.APPLY: "resolve-merge", Stage.REVIEW: "review-resolution"}
# The fields of the stages whose text a run publishes. Their instructions are in `prompts/`.
_PUBLISHED_FIELDS = {
    Stage.SHIP: "title: |\n  The title.\nbody: |\n  The description.\n",
    Stage.REVIEW_PR: (
        "replies:\n  - id: <the thread's id>\n    text: |\n      The reply.\n"
        "body: |\n  An answer to points outside any thread. Omit it if there are none.\n"
    ),
}
_FAILURE_FIELDS = {Stage.APPLY: "failed_task: <the id of the task that failed>\n"}
_STATUS_LINE_INSTRUCTION = (
    "\nIf you cannot write files, end your last message with a line that holds only "
    "`STATUS: pass`, `STATUS: fail` or `STATUS: paused`, after your findings, reason or question.\n"
)


@dataclass(frozen=True)
class PromptContext:
    """The inputs of a prompt.

    `base` is the commit that the change's diff starts from. `custom_prompt` replaces the kit's
    prompt.
    """

    change: Change
    stage: Stage
    change_type: str
    base: str = "HEAD"
    sections: Sequence[str] = ()
    """Markdown sections that follow the stage's instructions, as `build_sections` returns them."""
    status_line: bool = False
    custom_prompt: str = ""
    resolution_start: str = ""
    """The merged tree, if the stage only resolves a merge or reviews that resolution."""
    is_published_by_fab: bool = False
    """Whether fab, and not the worker of ship or review-pr, pushes and calls `gh`."""


def build_stage_prompt(prompt_context: PromptContext) -> str:
    """Return the complete prompt for a worker that has no other context."""
    if prompt_context.custom_prompt:
        return "\n\n".join((prompt_context.custom_prompt, *prompt_context.sections))
    if prompt_context.stage is Stage.INTAKE and not prompt_context.change.request_path.exists():
        raise FabError("intake has no prompt unless `fab add` created the change; use /fab-new")
    return _fill_template("prompts/stage.md", prompt_context)


def build_current_prompt(change: Change, stage: Stage, rework: str | None = None) -> str:
    """Return the prompt that a worker of `stage` would get now.

    `rework`, if given, replaces the pending rework in the run state.
    """
    status, run_state = read_status(change), read_run_state(change.project, change.id)
    config, iteration = load_config(change.project.checkout), status.get_iteration_count(stage)
    sections = build_sections(SectionContext(change, stage, iteration, run_state, config), rework)
    messages = read_messages(change.project, change.id)
    if note := build_messages_note(get_dispatch(change, stage), messages, is_resumed=False):
        sections.append(f"#{note}")
    base = get_diff_base(run_state.base_revision)
    start = run_state.resolution_start
    return build_stage_prompt(
        PromptContext(change, stage, status.change_type, base, sections, resolution_start=start)
    )


def build_continuation_prompt(prompt_context: PromptContext) -> str:
    """Return the rework prompt for an apply worker whose session is still open."""
    return _fill_template("prompts/continuation.md", prompt_context)


def build_advisor_prompt(change: Change, stage: str, state: RunState, iteration: int) -> str:
    """Return the prompt of the advisor, whose dispatch is `stage`, before apply's `iteration`."""
    return Template(_read_kit_text("prompts/advise.md")).substitute(
        id=change.id,
        name=change.name,
        change_dir=f"fab/changes/{change.name}",
        base=get_diff_base(state.base_revision),
        failures=format_list(f"{gate.command}: {gate.error}" for gate in state.failed_gates),
        rework=quote_text(state.get_rework_text(Stage.APPLY, iteration)),
        result_path=get_dispatch(change, stage).tree_result_path.relative_to(change.project.root),
    )


def _fill_template(template_name: str, prompt_context: PromptContext) -> str:
    change = prompt_context.change
    index_command = get_formats(change.project).index_command
    variables = {
        "index_command": index_command + " docs/memory" * (index_command == "docs-index"),
        "id": change.id,
        "name": change.name,
        "stage": prompt_context.stage.value,
        "change_dir": f"fab/changes/{change.name}",
        "change_type": prompt_context.change_type or "feat",
        "base": prompt_context.base,
        "resolution_start": prompt_context.resolution_start,
        "intake_template": _read_kit_text("templates/intake.md"),
        "plan_template": _read_kit_text("templates/plan.md"),
        "memory_template": _read_kit_text("templates/memory.md"),
    }
    result_path = get_dispatch(change, prompt_context.stage).tree_result_path.relative_to(
        change.project.root
    )
    published = _PUBLISHED_FIELDS if prompt_context.is_published_by_fab else {}
    directory = "prompts" if prompt_context.stage in published else "stages"
    closing = Template(_read_kit_text("prompts/result.md")).substitute(
        variables,
        result_path=result_path,
        fields=(_RESULT_FIELDS | published).get(prompt_context.stage, ""),
        failure_fields=_FAILURE_FIELDS.get(prompt_context.stage, ""),
        status_line=_STATUS_LINE_INSTRUCTION if prompt_context.status_line else "",
    )
    overrides = _RESOLUTION_INSTRUCTIONS if prompt_context.resolution_start else {}
    instructions = overrides.get(prompt_context.stage, prompt_context.stage)
    if prompt_context.stage is Stage.APPLY and prompt_context.change_type == SPIKE_TYPE:
        directory, instructions = "prompts", SPIKE_TYPE
    text = Template(_read_kit_text(template_name)).substitute(
        variables,
        reading=_format_reading_list(change),
        instructions=Template(_read_kit_text(f"{directory}/{instructions}.md")).safe_substitute(
            variables
        ),
        since_last_time="".join(f"{section}\n\n" for section in prompt_context.sections),
        closing=closing,
    )
    return text + "\n"


def _format_reading_list(change: Change) -> str:
    """List the project's rules. Where the worktree's differ from the checkout's, quote those."""
    lines, quotations = [], ""
    for name in _PROJECT_RULE_FILES:
        path = files.join_path(change.project.checkout.settings_dir, name)
        copy = files.join_path(change.project.settings_dir, name)
        if not path.exists():
            continue
        if copy == path or (copy.is_file() and copy.read_bytes() == path.read_bytes()):
            lines.append(f"- `fab/project/{name}`")
        else:
            heading = f"`fab/project/{name}`, in this version and not the one in your tree:"
            quotations += f"\n\n{heading}\n\n{quote_text(files.read_text(path))}"
    return ("\n".join(lines) + quotations).strip()


def _read_kit_text(name: str) -> str:
    return _read_cached_kit_text(os.environ.get("FAB_KIT_PATH"), name)


@cache
def _read_cached_kit_text(_override: str | None, name: str) -> str:
    """Read `name` from the kit, or else the bundled kit: fab-kit's kit has no stage prompts."""
    path = get_kit_dir() / name
    return files.read_text(path if path.exists() else get_bundled_kit_dir() / name).strip("\n")
