"""The sections of a stage's prompt that depend on the change's state.

To add a section, write a `SectionBuilder` and list it in `SECTION_BUILDERS`.
"""

from collections.abc import Callable

from fab.change.planning import is_spike_change
from fab.execution.dependents_section import build_dependents_section
from fab.execution.lesson_recording import build_lessons_section
from fab.execution.review_history import build_earlier_review_section
from fab.execution.route_sections import build_request_section, build_size_section
from fab.execution.section_context import SectionContext, format_code_block, format_list, quote_text
from fab.integrity.prompt_section import format_review_section
from fab.stage import Stage

# Returns Markdown that starts with a `## ` heading, or an empty string if the section does not
# apply. It runs in a thread before each worker, so it may call git, after checking the stage.
type SectionBuilder = Callable[[SectionContext], str]


def build_verification_section(context: SectionContext) -> str:
    """List the commands of `run.verify`."""
    commands = context.config.get("run.verify")
    if not commands or context.stage is not Stage.APPLY:
        return ""
    return (
        "## Required verification\n\nAfter you finish, fab runs these commands from the project's "
        "root, before those of the plan. Each must exit with 0, so run them first.\n\n"
        + format_code_block("\n".join(commands), "sh")
    )


def build_rework_section(context: SectionContext) -> str:
    """Describe the failure that this apply must fix."""
    text = context.state.get_rework_text(context.stage, context.iteration)
    return format_rework_section(text)


def format_rework_section(text: str) -> str:
    """Return the section for the rework `text`, or an empty string if `text` is empty."""
    return f"## Rework\n\n{text.strip()}" if text.strip() else ""


def build_ignored_files_section(context: SectionContext) -> str:
    """List the new source files that git ignores."""
    paths = context.state.hidden_sources
    if not paths or context.stage not in (Stage.APPLY, Stage.REVIEW):
        return ""
    return (
        "## New files that git ignores\n\nThese files are in the tree but not in the diff, and "
        "will not land. A file that the change needs must get an exception in `.gitignore`; until "
        f"then, that is a must-fix.\n\n{format_list(f'`{path}`' for path in paths)}"
    )


def build_integrity_section(context: SectionContext) -> str:
    """Tell the reviewer what the change does to the tests."""
    return format_review_section(context.state.integrity) if context.stage is Stage.REVIEW else ""


def build_void_review_section(context: SectionContext) -> str:
    """Tell a reviewer that the previous one edited the code."""
    active_stage = context.state.active_stage
    if not (context.stage is Stage.REVIEW and active_stage and active_stage.void_attempts):
        return ""
    return (
        "## An earlier review was discarded\n\nIts reviewer edited the code, and those edits were "
        "reverted. Report defects as findings, and edit only the plan."
    )


def build_answers_section(context: SectionContext) -> str:
    """Quote each question that the user has answered, with its answer."""
    return "\n\n".join(
        f"## A question that the user has answered\n\n{quote_text(question)}\n\n{answer}"
        for question, answer in context.state.answers
    )


def build_revisions_section(context: SectionContext) -> str:
    """Quote the corrections that the user has asked for."""
    if not (comments := context.state.revisions):
        return ""
    return (
        "## Corrections from the user\n\nEach is a requirement of this change, and overrides the "
        "intake and the plan. The last is the newest.\n\n" + "\n\n".join(map(quote_text, comments))
    )


SECTION_BUILDERS: tuple[SectionBuilder, ...] = (
    build_request_section,
    build_size_section,
    build_verification_section,
    build_earlier_review_section,
    build_rework_section,
    build_lessons_section,
    build_ignored_files_section,
    build_dependents_section,
    build_integrity_section,
    build_void_review_section,
    build_answers_section,
    build_revisions_section,
)


def build_sections(context: SectionContext, rework: str | None = None) -> list[str]:
    """Return the sections that apply, in order. `rework` replaces the pending rework. Blocks."""
    omitted = (build_size_section, build_verification_section)
    is_spike = context.stage is Stage.APPLY and is_spike_change(context.change)
    sections = (
        format_rework_section(rework)
        if builder is build_rework_section and rework is not None
        else builder(context)
        for builder in SECTION_BUILDERS
        if not (is_spike and builder in omitted)
    )
    return [section.strip("\n") for section in sections if section]
