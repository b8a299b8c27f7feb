"""A generator of random commands and edits that are valid for a repository's current state."""

from fab.change.resolve import list_archived_changes, list_changes
from fab.change.stages import STAGE_TRANSITIONS, StageEvent, StageState
from fab.change.status import CHANGE_TYPES, PlanCounts, read_status
from fab.project import Project
from fab.stage import STAGES
from tests.support.parity import has_piped_row

TEXTS = [
    "plain",
    "a: b",
    "two words",
    "naïve <x> & y",
    "1e10",
    "true",
    "it's #1",
    'say "hi"',
    "[x]",
]
WORDS = ["bug", "must-fix", "Rename", "guide", "coverage", "deploy", "cleanup", "prefix", "new"]
QUERIES = """
    confidence plan progress-map get-issues get-prs get-summary current-stage display-stage
""".split()  # noqa: SIM905
ROLES = ["default", "operator", "doing", "review", "hydrate", "fast"]

SETTINGS = {
    "agent.session": ["claude", "codex", "kimi"],
    "agent.workers": ["claude", "codex", "agy"],
    "agent.profiles.review.model": ["m-2", "m.3"],
    "agent.profiles.doing.effort": ["low", "high"],
    "dispatch.mode": ["native", "headless"],
    "dispatch.reap_done": ["true", "false", "perhaps"],
    "autopilot.merge_mode": ["merge-auto", "stacked-prs"],
    "no.such.key": ["1"],
}


class CommandGenerator:
    """A generator whose `generate_step()` returns command arguments, or a (path, text) to write."""

    def __init__(self, rng, root, formats):
        self.formats = formats
        self.rng, self.choose, self.project = rng, rng.choice, Project(root)
        usable = [
            change.id
            for change in list_changes(self.project)
            if not has_piped_row(change.intake_path) and self._is_unambiguous_id(change.id)
        ]
        self.ids = rng.sample(usable, 4)

    def generate_step(self):
        existing = [change for change in list_changes(self.project) if change.id in self.ids]
        if not existing:
            return self.generate_new_change(None)
        kinds = {
            self.generate_event: 10,
            self.generate_query: 5,
            self.generate_setter: 4,
            self.generate_edit: 3,
            self.generate_read_command: 5,
            self.generate_log_command: 2,
            self.generate_directory_command: 3,
            self.generate_new_change: 1,
            self.generate_malformed_command: 1,
            self.generate_config_command: 4,
            self.generate_agent_command: 0 if self.formats.agent_keys_retired else 3,
            self.generate_later_command: 4 if self.formats.stage_timing else 0,
            self.generate_ship_command: 3,
        }
        return self.rng.choices(list(kinds), list(kinds.values()))[0](self.choose(existing))

    def generate_reference(self, change):
        refs = [change.id, change.id.upper(), change.name, change.name[4:14]]
        return self.choose(refs) if self.rng.random() < 0.95 else self.choose(["nothing", "2"])

    def generate_texts(self, max_count):
        return self.rng.choices(TEXTS, k=self.rng.randint(0, max_count))

    def choose_optional(self, *args):
        return self.choose([(), args])

    def generate_event(self, change):
        progress = read_status(change).progress
        event = self.choose([*StageEvent, StageEvent.FINISH, StageEvent.FINISH])
        likely = [stage for stage in STAGES if progress[stage] in STAGE_TRANSITIONS[event][0]]
        stage = self.choose(likely if likely and self.rng.random() < 0.85 else STAGES)
        is_second_start = event is StageEvent.START and StageState.ACTIVE in progress.values()
        if is_second_start and self.formats.single_active_stage:
            event = StageEvent.ADVANCE
        max_count = {StageEvent.START: 3, StageEvent.RESET: 3, StageEvent.FAIL: 2}.get(event, 1)
        return [
            "status",
            event,
            self.generate_reference(change),
            stage,
            *self.generate_texts(max_count),
        ]

    def generate_query(self, change):
        if self.rng.random() < 0.3:
            subcommand = self.choose(["progress-line", "validate-status-file", "refresh"])
            return ["status", subcommand, self.generate_reference(change)]
        return [
            "status",
            self.choose(QUERIES),
            self.generate_reference(change),
            *self.choose_optional("--json"),
        ]

    def generate_setter(self, change):
        counts = [self.rng.randint(0, 9) for _ in range(4)]
        score, *means = (round(self.rng.uniform(0, top), 2) for top in (5, 100, 100, 100, 100))
        subcommand, *values = self.choose(
            [
                ["set-summary", self.choose([*TEXTS, ""])],
                ["add-issue", self.choose(["DEV-1", "0123", "#7"])],
                ["add-pr", f"https://example.com/pull/{self.rng.randint(1, 3)}?a&b"],
                ["set-change-type", self.choose([*CHANGE_TYPES, "other"])],
                [
                    "set-acceptance",
                    self.choose(PlanCounts._fields),
                    self.choose(["true", "7", "0"]),
                ],
                ["set-confidence", *counts, score, *self.choose_optional("--indicative")],
                ["set-confidence-fuzzy", *counts, score, *means],
            ]
        )
        return ["status", subcommand, self.generate_reference(change), *values]

    def generate_edit(self, change):
        directory = f"fab/changes/{change.name}"
        if self.rng.random() < 0.5:
            sections = self.rng.sample(["Tasks", "Acceptance", "Notes"], self.rng.randint(1, 3))
            checkboxes = ["- [ ] open\n", "- [x] done\n", "Prose\n", "### Group\n"]
            parts = (f"## {s}\n{''.join(self.rng.choices(checkboxes, k=6))}" for s in sections)
            return f"{directory}/plan.md", "".join(parts)
        row = "| 1 | Certain | This | Because | S:{} R:{} A:{} D:{} |\n"
        rows = (
            row.format(*(5 * self.rng.randint(2, 20) for _ in range(4)))
            for _ in range(self.rng.randint(0, 6))
        )
        return f"{directory}/intake.md", (
            f"# Intake: {self.choose(TEXTS)}\n\nA {self.choose(WORDS)}.\n\n## Assumptions\n\n"
            f"| # | Grade | Decision | Rationale | Scores |\n|---|---|---|---|---|\n{''.join(rows)}"
        )

    def generate_read_command(self, change):
        mode = self.choose_optional(self.choose(["--id", "--folder", "--dir", "--status"]))
        return self.choose(
            [
                ["score", self.generate_reference(change), *self.choose_optional("--check-gate")],
                ["score", self.generate_reference(change)],
                ["preflight", *self.choose_optional(self.generate_reference(change))],
                [
                    "resolve",
                    *mode,
                    *self.choose_optional("--or-none"),
                    *self.choose_optional(self.generate_reference(change)),
                ],
                ["change", "resolve", *self.choose_optional(self.generate_reference(change))],
                ["change", "list", *self.choose_optional("--show-stats")],
                ["change", "archive-list"],
                ["status", "all-stages", *self.choose_optional("--json")],
            ]
        )

    def generate_log_command(self, change):
        ref = self.generate_reference(change)
        return self.choose(
            [
                ["log", "command", "fab-ff", *self.choose_optional(ref, *self.generate_texts(1))],
                ["log", "confidence", ref, self.choose(["4", "3.25", "high"]), "+0.5", "clarify"],
                ["log", "review", ref, "failed", *self.generate_texts(1)],
                ["log", "transition", ref, "apply", "enter", *self.generate_texts(3)],
            ]
        )

    def generate_later_command(self, change):
        """Return a command that fab-kit added after 2.20.10."""
        ref, stage = self.generate_reference(change), self.choose(["apply", "review"])
        return self.choose(
            [
                ["status", "set-base-branch", ref, self.choose(["main", "deleted", "1.10", ""])],
                ["status", "get-base-branch", ref, *self.choose_optional("--json")],
                ["resolve", self.choose(["--base-branch", "--default-branch"]), ref],
                ["resolve", "--default-branch"],
                ["log", "task", ref, self.choose(["T001", "T1"]), "done"],
                ["log", "dispatch", ref, stage, "start", *self.choose_optional("--model", "m-1")],
                ["log", "dispatch", ref, stage, "end", "--state", self.choose(["done", "other"])],
                ["change", "list", "--archive"],
                ["change", self.choose(["archive", "restore"]), change.id, "--report"],
                ["batch", "archive", change.name],
            ]
        )

    def generate_directory_command(self, change):
        archived = [c for c in list_archived_changes(self.project) if c.id in self.ids] or [change]
        return self.choose(
            [
                [
                    "change",
                    "switch",
                    self.choose([self.generate_reference(change), change.id, "--none"]),
                ],
                ["change", "rename", "--folder", change.name, "--slug", self.generate_slug()],
                [
                    "change",
                    "archive",
                    self.generate_reference(change),
                    *self.choose_optional("--description", TEXTS[3]),
                ],
                ["change", "archive", self.choose(archived).id],
                ["change", "restore", self.choose(archived).id, *self.choose_optional("--switch")],
                ["change", "restore", self.choose(archived).name],
            ]
        )

    def generate_new_change(self, _):
        change_id = f"w{len(self.ids):02}k"
        self.ids.append(change_id)
        described = self.choose_optional("--log-args", self.choose(TEXTS))
        return [
            "change",
            "new",
            "--slug",
            self.generate_slug(),
            "--change-id",
            change_id,
            *described,
        ]

    def generate_slug(self):
        return self.choose(["walk-on", "walk-a-bit-more", "walk-2", "Not-valid"])

    def generate_malformed_command(self, change):
        return self.choose(
            [
                ["score"],
                ["score", change.id, "--nope"],
                ["resolve", "--dir", "--status"],
                ["status", "finish", change.id],
                ["status", "finish", change.id, self.choose(["tasks", "spec", "other"])],
                ["status", "skip", change.id, "ship", "driver", "extra"],
                ["status", "set-checklist", change.id, "total", "1"],
                ["change", self.choose(["new", "rename", "switch", "archive", "restore"])],
                ["log", "command"],
            ]
        )

    def generate_config_command(self, _):
        retired = ("agent.", "autopilot.") if self.formats.agent_keys_retired else ()
        key = self.choose([key for key in SETTINGS if not key.startswith(retired)])
        system = self.choose_optional("--system")
        return self.choose(
            [
                ["config", "set", *system, key, self.choose(SETTINGS[key])],
                ["config", "set", key, self.choose(SETTINGS[key])],
                ["config", "set", *system, "project.name", self.choose(["other", "a: b"])],
                ["config", "unset", *system, key],
                ["config", "show", key, *self.choose_optional("--origin")],
            ]
        )

    def generate_agent_command(self, _):
        provider = self.choose_optional(
            "--provider", self.choose(["claude", "codex", "kimi", "nobody"])
        )
        placeholder_values = self.choose_optional(
            "--model", "m-1", *self.choose_optional("--effort", "low")
        )
        selector = self.choose([*STAGES, *ROLES, "nothing"])
        return self.choose(
            [
                [
                    "resolve-agent",
                    selector,
                    *self.choose_optional("--alias"),
                    *provider,
                    *placeholder_values,
                ],
                ["resolve-agent", selector],
                ["agent", *self.choose_optional(self.choose(ROLES)), "--print"],
            ]
        )

    def generate_ship_command(self, change):
        issues = self.choose_optional("--issues", "DEV-1 DEV-2")
        indexes = self.project.root.glob("docs/memory/**/index.md")
        if not self.formats.index_block and any(":manual:" in p.read_text() for p in indexes):
            # A release without manual blocks deletes them, and fab does not.
            return ["pr-meta", change.id, "--type", self.choose(CHANGE_TYPES), *issues]
        return self.choose(
            [
                ["impact", self.choose(["HEAD", "HEAD~2", "HEAD~9", "nothing"]), "HEAD"],
                [
                    "pr-meta",
                    self.generate_reference(change),
                    "--type",
                    self.choose(CHANGE_TYPES),
                    *issues,
                ],
                ["memory-index", *self.choose_optional("--check", *self.choose_optional("--json"))],
            ]
        )

    def _is_unambiguous_id(self, change_id):
        """Return True if `change_id` occurs in no other name, which fab-kit would also match."""
        all_entries = (*list_changes(self.project), *list_archived_changes(self.project))
        return sum(change_id in change.name for change in all_entries) == 1
