"""The fuzzed readers of text: how each is called on a text, and good samples of its input.

They are called inside a project that has the change ab12.
"""

import contextlib
import json
from pathlib import Path

from bench.fuzz_registry import register_reader
from fab import formats
from fab.agents import provider_failures, usage
from fab.agents.command import fill_template
from fab.change import arcs, backlog, score, write_set
from fab.change.markdown import MarkdownDocument
from fab.change.plan import parse_plan
from fab.change.resolve import Change
from fab.change.status import parse_status
from fab.config.docs_roots import build_generated_filter
from fab.config.document import ConfigDocument
from fab.guard import rules, shell, writes
from fab.guard.protected_paths import ProtectedPaths
from fab.guard.syntax import TooComplexError
from fab.intake import lists
from fab.integrity import declarations
from fab.memory import blocks, log, page, rows
from fab.project import Project
from fab.run_state import results
from readiness import questions, screen
from supervisor import text
from supervisor.storage import files, yaml
from supervisor.storage.yaml.edit import rewrite_document
from tests.support.sandbox import INTAKE_TEMPLATE

NOW_S = 1_800_000_000
PLAN = """\
# Plan
<!-- A comment
## Tasks -->
## Tasks
- [x] T001 [P] Edit `src/a.py` and docs/b.md
  - [ ] below it
~~~text
- [ ] fenced
~~~
## Acceptance
### Human
* [X] A-001 **It** works
"""
VERIFICATION = """\
## Verification
- `make test` runs the tests
1. `` echo `a` ``
```sh
$ a && \\
  b 'c
d' | e "f" # comment
```
"""
WRITE_SET = "## Write Set\n- `src/**/*.py`, a/{b,c}/[x-z]?.md: why\n```\ndocs/\n```\n"
YAML = """\
# A comment
id: ab12
progress:
    intake: done   # why
    apply: "active"
    review: pending
    hydrate: pending
    ship: pending
    review-pr: pending
stage_metrics:
    apply: {started_at: 2026-01-01T00:00:00Z, iterations: 1}
confidence: {score: 4.5, certain: 31}
prs:
  - &a 'it''s'
  - *a
summary: >-
    Folded
    text
"""
CONFIG = """\
project:
  name: sample  # why
run: {jobs: 4, verify: ["a", b]}
strange:
    - |
      kept
providers:
    mine:
        headless_command: 'agent --model {model}'
"""
PAGE = '---\ntype: memory\ndescription: "What \\"it\\" is" # why\n  more\n---\n# Title\n[a](b.md)\n'
LOG = "# Log\n\n## 2026-01-01\n- **Update** [page](/a/page.md) — What changed (ab12)\n"
SCREEN = "\x1b[1mAgent\x1b[0m\nDo you trust this? [y/N]\n❯ 1. Yes\n──────\n│ > a 界 draft %ab  │"
EVENTS = [
    {"type": "assistant", "message": {"content": [{"text": "Done"}]}},
    {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": NOW_S + 9}},
    {"type": "result", "is_error": True, "result": "Rate limit exceeded", "api_error_status": 429}
    | {"total_cost_usd": 0.5, "modelUsage": {"m": {"inputTokens": 1, "outputTokens": 2}}},
]
RESULT = (
    "stage: review\nstatus: success\nverdict: fail\nfindings:\n  must_fix:\n  - a.py: [1, {b: c}]\n"
)


def _get_change():
    return Change(Project(Path.cwd()), "260101-ab12-add-thing")


@register_reader(
    PLAN, INTAKE_TEMPLATE, "- [ ] [ab12] [DEV-1] (BUG) 2026-01-01: Fix it\n  and more\n"
)
def read_markdown(source):
    document = MarkdownDocument(files.normalize_text(source), "plan.md")
    parse_plan(document).get_counts()
    score.score_intake(document)
    backlog.get_backlog_path(_get_change().project).write_text(source)
    backlog.read_backlog(_get_change().project)


@register_reader(VERIFICATION)
def read_verification(source):
    return parse_plan(
        MarkdownDocument(files.normalize_text(source), "plan.md")
    ).verification_commands


@register_reader(WRITE_SET, "---\nwrite_set: [src/*.py, 'a/{b,c}']\n---\n", PLAN)
def read_write_sets(source):
    _get_change().plan_path.write_text(source)
    found = write_set.read_write_set(_get_change())
    write_set.check_overlap(found, write_set.WriteSet("other", ("src/**/*b?.md", "*/c/x"), True))
    write_set.find_paths_outside(found, ["src/a/b.py", "a" * 200])


@register_reader(YAML)
def read_status(source):
    parse_status(files.normalize_text(source), Path(".status.yaml"))


@register_reader(YAML, CONFIG)
def read_yaml_splice(source):
    source = files.normalize_text(source)
    mapping = yaml.load_mapping(source, "file")
    rewrite_document(
        source, dict(list(mapping.items())[1:]) | {"progress": {"apply": "done"}}, "file"
    )
    written = yaml.dump_document(data := {"text": source[:1000], source[:100]: [source[-100:]]})
    assert yaml.load_document(written, "file") == data


def _upgrade_config(source):
    document = ConfigDocument.from_text(files.normalize_text(source), "config.yaml", system=False)
    document.migrate_keys()
    return document


@register_reader(CONFIG, _upgrade_config(CONFIG).render_text("1.0.0"))
def read_config(source):
    document = _upgrade_config(source)
    document.set_value(("run", "jobs"), 7)
    document.unset_value(("project", "name"))
    assert yaml.load_document(document.render_text("1.0.0"), "config.yaml")["run"]["jobs"] == 7


@register_reader(PAGE, "---\ndescription: >\n  Folded\n---\n", LOG)
def read_memory(source):
    parsed_page = page.parse_page(source := files.normalize_text(source))
    title = parsed_page.title + parsed_page.description.escaped_text
    log.render_log(title, log.parse_log(source), "docs-index")


@register_reader(SCREEN)
def read_screens(source):
    questions.find_question(source)
    rows = tuple(text.strip_control_characters(source).split("\n"))
    parsed_screen = screen.Screen(rows, len(rows[-1]) // 2, len(rows) - 1)
    return (
        parsed_screen.cursor_anchor,
        parsed_screen.sentinels,
        parsed_screen.has_draft,
        parsed_screen.contains_only("a 界 draft"),
    )


@register_reader(
    "".join(json.dumps(event) + "\n" for event in EVENTS),
    "You've hit your limit · resets Jan 20, 2027 at 2:30pm (Europe/Paris)\n",
    "API Error: 429 Too many requests; retry in 1m, 30.5s or on 2027-01-20 at 10:00 UTC\n",
    "OpenAI Codex v1\n--------\nworkdir: /\ncodex\nhi\ntokens used\n1,234\nDone\n**STATUS**: fail",
)
def read_logs(source):
    provider_failures.detect_provider_failure(source, NOW_S)
    usage.read_usage(source)
    results.parse_status_line(usage.extract_final_message(source), "review")
    text.truncate_line(source)


@register_reader(
    RESULT,
    "Status: paused\nquestion: |\n  Which?\n",
    "```yaml\nstatus: success\nverdict: fail\nsummary: `a`: b\nfindings:\n  - @c: d: e\n```\n",
)
def read_result(source):
    Path("result.yaml").write_text(source)
    results.read_result(Path("result.yaml"), "review")


@register_reader(
    "X=1; cd src && sudo -u me rm -rf \"$X\"/{a,b}/* ~ 2>&1 | tee -a 'log' # why\n",
    "for f in $(ls `pwd`); do sh -c 'git push -f' >${f:-x}; done\ncat <<E | sh\necho $'\\x41'\nE\n",
    "f() { find . -exec sed -i s/a/b/ {} + ; }; case a in a) eval f ;; esac; echo a | xargs mv",
)
def read_guard(source):
    """Parse the script without running it. NULs are removed first, as in the hook and a shell."""
    source = source.replace("\0", "")
    with contextlib.suppress(TooComplexError):
        protected_paths = ProtectedPaths(_get_change().project)
        for command in shell.extract_commands(source, str(Path.cwd()), {"HOME": str(Path.home())}):
            rules.check_destructive_command(command, protected_paths)
            list(writes.list_written_paths(command))


@register_reader("X=1 agent -m {model} --effort={effort} | sh -c 'b \"{model}\" $(c)' # d")
def read_provider_command(source):
    fill_template(source, "a model's name", "")


@register_reader(
    "# To do\n\n- [ ] Export as CSV\n  with a header\n- [x] Done\n1. Fix `a`\n```\ncode\n```\n",
    "---\ntitle: a\n---\nIdeas\n=====\n**Soon**\n• One\n<!-- no -->\n~~Two~~\n* * *\nThree:\n",
)
def read_request_list(source):
    lists.parse_list(files.normalize_text(source), "list.md")


@register_reader(
    "## Changed tests\n- `tests/test_a.py::test_b`: the total is rounded\n  and more\n"
    "| tests/**/*_b.py | the flag is gone |\n### tests/c.py\nIt moved.\n**Tests:**\n"
)
def read_test_declarations(source):
    plan = MarkdownDocument(files.normalize_text(source), "plan.md")
    declarations.find_declarations(plan, ["tests/test_a.py", "tests/x/test_b.py"])


@register_reader("headline: A report downloads # why\ncreated: 2026-01-01\nchanges: [ab12, 0123]\n")
def read_arc(source):
    Path("fab/arcs").mkdir(exist_ok=True)
    Path("fab/arcs/csv.yaml").write_text(source)
    before = arcs.read_arc(project := _get_change().project, "csv")
    arcs.record_members(project, "csv", ["zz99"])
    after = arcs.read_arc(project, "csv")
    assert (after.headline, set(after.change_ids)) == (
        before.headline,
        {*before.change_ids, "zz99"},
    )


@register_reader(
    "# Index\n\n| File | Description |\n|---|---|\n| [a](a(1).md) | What \\| it is |\n\n"
    "<!-- fab docs-index:manual:start -->\nMine\n<!-- fab docs-index:manual:end -->\n"
)
def read_docs_index(source):
    rows.parse_rows(source := files.normalize_text(source))
    with contextlib.suppress(ValueError):
        blocks.find_block(source, *blocks.MANUAL_NAMES)


@register_reader(
    "agent:\n  workers: codex # why\nproviders:\n  mine:\n    headless_command: 'a {model}'\n",
    "docs_index:\n  roots:\n    - {path: docs/a, log: true, exclude: ['x/**', '[a-c]*']}\n",
)
def read_agents_file(source):
    Path("fab/project/agents.yaml").write_text(source)
    build_generated_filter(_get_change().project)("docs/a/b/index.md")


@register_reader("2.35.3\n", "v2.20.10-rc.1")
def read_version_pin(source):
    Path(formats.VERSION_PIN_FILE).write_text(source)
    formats.get_formats(_get_change().project)
