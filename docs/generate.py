"""Write the reference pages and JSON Schemas that are derived from the source."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from fab.agents.shell import MAX_NESTING
from fab.cli.meta_commands import create_root_context, list_subcommands
from fab.config.document import MAX_PARKED
from fab.config.field import ConfigField, ValueKind
from fab.config.json_schema import build_json_schema
from fab.config.reference import describe_accepted_values, list_subfields
from fab.config.registry import TOP_LEVEL_FIELDS
from fab.run_state.machine import ANY_PHASE, LIVE_PHASES, PHASE_RULES, Phase
from fab.run_state.results import build_result_schema
from fab.run_state.transitions import Transition
from supervisor.storage.yaml.read import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from supervisor.storage.yaml.write import format_inline

NOTICE = "<!-- Written by `python docs/generate.py`. Edit that script or the source instead. -->"

CONFIG = f"""\
# Configuration

fab needs no configuration to start. `fab config explain` describes every key, and
`fab config show --origin` prints the values in effect with their sources.

## Where values come from

Each value comes from the first of these that has one.

| Tier | Place | Keys |
|---|---|---|
| Environment | `FAB_` and the key in capitals, as in `FAB_AGENT_WORKERS=codex` | scope `both` |
| System | `agents.yaml`, then `config.yaml`, in `~/.config/fab-kit/` | scope `both` |
| Project | `agents.yaml`, then `config.yaml`, in `fab/project/` | all |
| Default | built in | |

The system file was `~/.fab-kit/config.yaml`. That path is read while the new file is missing, and
comes first in a project [pinned](workspace.md#the-pin) before 2.32.0. Anywhere else, a write with
`--system` moves the file. The two are never merged.

Maps merge key by key, and a list replaces the one below it. `null`, `""`, `[]` and `{{}}` count as
unset; `false` and `0` are values. A variable holds YAML, and the parts of a map are set through the
map's variable: `FAB_AGENT_PROFILES='{{review: {{model: opus}}}}'`. One item may stand for a list.

## Mistakes

Messages name the file, the line and the nearest valid word.

| Mistake | In the project's file | In the system file or a variable |
|---|---|---|
| Broken YAML, or a no-break space as indentation or after a key | Error | Warning; it is ignored |
| Unknown key | Warning; it is ignored | The same |
| Key of scope `project` | | Warning; it is ignored |
| Value of the wrong kind | Error from the commands that need it | Warning; it is ignored |
| Word that is not among the choices | Error from the commands that need it | The same |

Choices, and the names of providers and roles in values, may have any letter case.

`fab config show` needs every key, so it finds all of these. A file may hold up to
{MAX_BYTES >> 20} MiB, {MAX_DEPTH} levels, and {MAX_VALUES:,} values once aliases are expanded.
A provider's command may nest {MAX_NESTING} substitutions.

## JSON Schema

[schemas/config.json](schemas/config.json) describes the project file for editors and validators.
It rejects the invalid values and unknown keys that fab reports, and marks renamed keys deprecated.
It does not check which keys the system file may set.

## Editing

```sh
fab config set agent.workers codex
fab config set dispatch.mode pane --system
fab config set run.verify "make lint" "make test"
fab config unset agent.workers
fab config upgrade --all --check
```

`set` takes one YAML scalar. For a list it takes one argument for each item, verbatim, or one YAML
list such as `'[src/, lib/]'`, and replaces the whole list. Edit maps manually. Comments, order,
quoting and line endings stay as they are.

The comments between `# >>> fab reference` and `# <<< end fab reference` list what you have not set,
and are rewritten by these commands. A line that you uncomment there is moved above them.

`upgrade` also renames `agent.tiers`, `session_command` and `dispatch_command`, which are read under
either name. It parks up to {MAX_PARKED} unknown top-level keys as comments at the end of the file.

## Sharing a repository with fab-kit

From 2.32.0, fab-kit's `config upgrade` deletes `agent`, `agent_presets`, `clis` and `providers`
from `config.yaml`. It does not touch `agents.yaml`, so with such a pin `fab config set` writes
those keys there, and `fab config upgrade` moves them there. Commit `fab/project/agents.yaml`.

fab-kit's `config upgrade` also parks `run`, `hosts` and `guard`, which it does not know. A parked
section of those still applies here, with a warning, so no check is lost unnoticed. `fab config
upgrade` restores it with its key in quotes (`"run":`), which fab-kit leaves alone. Write it that
way from the start to avoid the round trip.

fab keeps reference comments that the pinned fab-kit wrote. fab-kit rewrites fab's once.

## Keys

[Providers](providers.md) has the built-in commands and models.

| Key | Takes | Default | Scope | Meaning |
|---|---|---|---|---|
"""

COMMANDS = """\
# Commands

Commands exit 0 on success, 1 on failure and 2 on a malformed command line, unless their help says
otherwise. `fab help COMMAND` prints the same text as this page.
"""

RUN_STATE = """\
# Run state diagram

A change's [run state](architecture.md#run-state) is in one of five phases. An arrow from `Live` can
start in any phase inside it, and an arrow to `Live` returns to the phase that the stop interrupted.
"""


def render_config_page() -> str:
    rows = (
        _format_key_row(field, row.scope)
        for row in TOP_LEVEL_FIELDS
        for field in (row, *list_subfields(row))
    )
    return f"{NOTICE}\n{CONFIG}{''.join(rows)}"


def render_commands_page() -> str:
    return "\n".join((NOTICE, COMMANDS, *_format_command_sections(create_root_context(), 0)))


def _format_key_row(field: ConfigField, scope: str) -> str:
    shown = field.default is not None and field.kind is not ValueKind.MAP
    default = f"`{format_inline(field.default)}`" if shown else ""
    meaning = f"{field.description} {field.details}".strip()
    if field.example:
        meaning += f" Example: `{format_inline(field.example)}`."
    return (
        f"| `{field.key}` | {describe_accepted_values(field)} | {default} | {scope} | {meaning} |\n"
    )


def _format_command_sections(context: Any, depth: int) -> Iterator[str]:
    yield f"{'##' if depth < 2 else '###'} {context.command_path}\n"
    yield f"```text\n{context.get_help()}\n```\n"
    for child in list_subcommands(context):
        yield from _format_command_sections(child, depth + 1)


def render_run_state_page() -> str:
    """Return the page, with a Mermaid diagram and the transitions that keep the phase."""
    labels = defaultdict(list)
    for transition, rule in PHASE_RULES.items():
        sources = [phase.value for phase in Phase if phase in rule.sources]
        if rule.sources in (LIVE_PHASES, ANY_PHASE):
            sources = ["Live", *([Phase.STOPPED.value] if rule.sources == ANY_PHASE else [])]
        for source in sources:
            labels[source, rule.target.value if rule.target else "Live"].append(transition.__name__)
    lines = ["stateDiagram-v2", "    [*] --> Idle", "    state Live {"]
    lines += [f"        {phase.value}" for phase in Phase if phase in LIVE_PHASES]
    lines += [
        "    }",
        *(f"    {a} --> {b}: {', '.join(names)}" for (a, b), names in labels.items()),
    ]
    others = (each.__name__ for each in get_args(Transition.__value__) if each not in PHASE_RULES)
    return (
        f"{NOTICE}\n{RUN_STATE}\n```mermaid\n{'\n'.join(lines)}\n```\n\n"
        f"These transitions keep the phase: {', '.join(f'`{name}`' for name in others)}.\n"
    )


def format_schema(schema: dict[str, Any]) -> str:
    return json.dumps(schema, indent=2) + "\n"


PAGES = {
    "config.md": render_config_page,
    "commands.md": render_commands_page,
    "run-state.md": render_run_state_page,
    "schemas/config.json": lambda: format_schema(build_json_schema()),
    "schemas/result.json": lambda: format_schema(build_result_schema()),
}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (Path(__file__).parent / name).write_text(page(), encoding="utf-8")
