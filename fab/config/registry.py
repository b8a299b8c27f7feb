"""Every configuration key: the source of defaults, validation, reference text and the schema.

To add a key, add one entry and run `python docs/generate.py`. A key with a `<placeholder>`
describes the entries of the map above it.
"""

from fab.config.builtin import BUILTIN_PROVIDERS
from fab.config.field import ConfigField, ValueKind

_POSITIVE = range(1, 1 << 31)

FIELDS = (
    ConfigField(
        "project.name",
        ValueKind.TEXT,
        "The name of the project.",
        example="My Project",
        is_advertised=False,
        is_baseline=True,
    ),
    ConfigField(
        "project.description",
        ValueKind.TEXT,
        "A one-line description of the project, for agents.",
        example="What it does, and for whom",
        is_advertised=False,
        is_baseline=True,
    ),
    ConfigField(
        "project.linear_workspace",
        ValueKind.TEXT,
        "The Linear workspace that issue ids in pull requests link to.",
        example="myteam",
        is_advertised=False,
    ),
    ConfigField(
        "source_paths",
        ValueKind.LIST,
        "Source directories, relative to the repository root.",
        example=["src/"],
        is_advertised=False,
        is_baseline=True,
    ),
    ConfigField(
        "test_paths",
        ValueKind.LIST,
        "Globs of test files, which `fab impact` counts separately.",
        example=["**/test_*.py"],
        is_baseline=True,
    ),
    ConfigField(
        "true_impact_exclude",
        ValueKind.LIST,
        "Paths that `fab impact` excludes from its counts.",
        example=["fab/", "docs/"],
        is_baseline=True,
    ),
    ConfigField(
        "checklist.extra_categories",
        ValueKind.LIST,
        "Additional headings for the acceptance list of every plan.",
        example=["performance"],
        is_baseline=True,
    ),
    ConfigField(
        "consolidate.detectors",
        ValueKind.LIST,
        "Commands that the fab-dedupe skill runs to find duplicate code.",
        example=["jscpd --reporters json --output {out} {paths}"],
    ),
    ConfigField(
        "docs_index.roots",
        ValueKind.MAP_LIST,
        "The directories that `fab docs-index` generates indexes for.",
        default=[{"path": "docs/memory", "index_file": "index.md", "log": True, "max_depth": 3}],
        details="Each item has a path, and optionally index_file, also_accept, log, max_depth, "
        "superseded, exclude and nav_note.",
    ),
    ConfigField(
        "dispatch.mode",
        ValueKind.TEXT,
        "The preferred way to run stage workers.",
        default="native",
        allows_system_scope=True,
        choices=("pane", "native", "headless"),
        details="An unavailable mode falls back to the next in this order: pane, native, "
        "headless. pane needs tmux and the provider's interactive_command, native needs `native: "
        "true`, and headless needs headless_command. `fab run` has no native mode.",
    ),
    ConfigField(
        "dispatch.column_width",
        ValueKind.INT,
        "The width of the column of worker panes, as a percentage of the window.",
        default=45,
        allows_system_scope=True,
        valid_range=range(1, 100),
        details="Outside 1 to 99, the default applies.",
    ),
    ConfigField(
        "dispatch.min_cols",
        ValueKind.INT,
        "The minimum width of a worker pane, in columns. Below it, the worker gets its own window.",
        default=50,
        allows_system_scope=True,
        valid_range=_POSITIVE,
        details="Below 1, the default applies.",
    ),
    ConfigField(
        "dispatch.min_rows",
        ValueKind.INT,
        "The minimum height of a worker pane, in rows. Below it, the worker gets its own window.",
        default=20,
        allows_system_scope=True,
        valid_range=_POSITIVE,
        details="From pin 2.32.1 on, the default is 18. Below 1, it is 20.",
    ),
    ConfigField(
        "dispatch.reap_done",
        ValueKind.BOOL,
        "Whether `fab dispatch reap` closes the pane of a worker that is done.",
        default=True,
        allows_system_scope=True,
    ),
    ConfigField(
        "agent.session",
        ValueKind.TEXT,
        "The provider for interactive sessions: the roles default and operator.",
        default="claude",
        allows_system_scope=True,
    ),
    ConfigField(
        "agent.workers",
        ValueKind.TEXT,
        "The provider for stage workers: the roles doing, review, hydrate and fast.",
        default="claude",
        allows_system_scope=True,
    ),
    ConfigField(
        "agent.preset",
        ValueKind.TEXT,
        "The entry of agent_presets that applies, or none.",
        example="none",
        allows_system_scope=True,
        is_advertised=False,
        details="Its values rank just below the keys of the tier that selects it.",
    ),
    ConfigField(
        "agent.profiles",
        ValueKind.MAP,
        "Overrides of the provider, model or effort, by role.",
        example={"review": {"provider": "codex"}},
        allows_system_scope=True,
        is_advertised=False,
        renamed_from="agent.tiers",
        details="Each stage has a fixed role: intake uses default, apply and review-pr use doing, "
        "review and hydrate use the roles of the same name, and ship uses fast. No role inherits "
        "from another.",
    ),
    ConfigField(
        "agent.profiles.<role>.provider",
        ValueKind.TEXT,
        "The provider for this role. Overrides agent.session or agent.workers.",
        alias="cli",
    ),
    ConfigField(
        "agent.profiles.<role>.model",
        ValueKind.TEXT,
        "The model for this role, with any provider. tool-default selects the agent's own.",
    ),
    ConfigField(
        "agent.profiles.<role>.effort",
        ValueKind.TEXT,
        "The reasoning effort for this role, with any provider.",
    ),
    ConfigField(
        "agent_presets",
        ValueKind.MAP,
        "Named sets of agent settings, of which agent.preset selects one.",
        example={"review-with-codex": {"profiles": {"review": {"provider": "codex"}}}},
        allows_system_scope=True,
        is_advertised=False,
    ),
    ConfigField("agent_presets.<name>.session", ValueKind.TEXT, "A value for agent.session."),
    ConfigField("agent_presets.<name>.workers", ValueKind.TEXT, "A value for agent.workers."),
    ConfigField(
        "agent_presets.<name>.profiles.<role>.provider",
        ValueKind.TEXT,
        "The provider for this role.",
        alias="cli",
    ),
    ConfigField(
        "agent_presets.<name>.profiles.<role>.model", ValueKind.TEXT, "The model for this role."
    ),
    ConfigField(
        "agent_presets.<name>.profiles.<role>.effort", ValueKind.TEXT, "The effort for this role."
    ),
    ConfigField(
        "providers",
        ValueKind.MAP,
        "Agent CLIs by name, with their commands and models.",
        default=BUILTIN_PROVIDERS,
        allows_system_scope=True,
        is_advertised=False,
        renamed_from="providers.<name>.session_command, providers.<name>.dispatch_command",
        alias="clis",
        details="Commands run in `sh -c` with {model} and {effort} substituted. An empty value "
        "also removes its flag. A command with neither placeholder gets --model and --effort "
        "appended. The built-in commands skip every approval prompt, because workers run "
        "unattended; override a command to restore the prompts. Set only the fields that you "
        "change, so that the others follow new releases. `clis` is another name for this key, "
        "and `cli` for a profile's `provider`.",
    ),
    ConfigField(
        "providers.<name>.interactive_command",
        ValueKind.TEXT,
        "The command that opens an interactive session in a terminal.",
        renamed_from="session_command",
    ),
    ConfigField(
        "providers.<name>.headless_command",
        ValueKind.TEXT,
        "The command that runs one task, with the prompt on stdin.",
        renamed_from="dispatch_command",
    ),
    ConfigField(
        "providers.<name>.native",
        ValueKind.BOOL,
        "Whether the orchestrating agent can run this provider as its own subagent.",
    ),
    ConfigField(
        "providers.<name>.profiles.<role>.model",
        ValueKind.TEXT,
        "The model for a role. A role without one uses that of the role `default`.",
    ),
    ConfigField(
        "providers.<name>.profiles.<role>.effort",
        ValueKind.TEXT,
        "The effort for a role. A role without one uses that of the role `default`.",
    ),
    ConfigField(
        "providers.<name>.max_workers",
        ValueKind.INT,
        "The maximum number of concurrent `fab run` workers for this provider.",
        minimum=1,
    ),
    ConfigField(
        "providers.<name>.fallback",
        ValueKind.TEXT,
        "The provider to use while this one has a usage limit, an outage or no login.",
    ),
    ConfigField(
        "providers.<name>.status_line",
        ValueKind.BOOL,
        "Whether a final `STATUS:` line in the output may replace the result file.",
    ),
    ConfigField(
        "providers.<name>.vendor",
        ValueKind.TEXT,
        "The maker of its models, for run.require_other_vendor. If unset, it is inferred.",
    ),
    ConfigField(
        "providers.<name>.reports_cost",
        ValueKind.BOOL,
        "Whether the output contains `total_cost_usd`.",
    ),
    ConfigField(
        "autopilot.merge_mode",
        ValueKind.TEXT,
        "How a queue of changes is merged into the default branch.",
        default="cherry-pick-ladder",
        allows_system_scope=True,
        choices=("cherry-pick-ladder", "merge-auto", "stacked-prs"),
        details="cherry-pick-ladder builds each change on its dependencies and leaves the pull "
        "requests open. merge-auto merges each change when it finishes. stacked-prs branches "
        "each change from the previous one and leaves the pull requests open.",
    ),
    ConfigField(
        "autopilot.check_settle",
        ValueKind.SECONDS,
        "Seconds that a pull request and its checks must stay unchanged before it is merged.",
        default=60,
        allows_system_scope=True,
        details="A push, leaving draft, a retarget, a new check or a new result restarts the "
        "interval. It must exceed the time that your slowest CI service takes to report.",
    ),
    ConfigField(
        "stage_hooks",
        ValueKind.MAP,
        "Shell commands that run before and after a stage.",
        example={"apply": {"pre": "./scripts/check-tree.sh", "post": "make test"}},
    ),
    ConfigField(
        "stage_hooks.<stage>.pre",
        ValueKind.TEXT,
        "A command that runs before `fab status start`. If it fails, the stage does not start.",
    ),
    ConfigField(
        "stage_hooks.<stage>.post",
        ValueKind.TEXT,
        "A command that runs after `fab status finish` has saved the status.",
    ),
    ConfigField(
        "run.jobs",
        ValueKind.INT,
        "The maximum number of changes that `fab run` processes concurrently.",
        default=4,
        allows_system_scope=True,
        minimum=1,
    ),
    ConfigField(
        "run.base_branch",
        ValueKind.TEXT,
        "The branch that changes start from and are merged into. Default: the repository's "
        "default branch.",
        example="develop",
    ),
    ConfigField(
        "run.worktree_root",
        ValueKind.TEXT,
        "The directory, outside the checkout, for worktrees. Default: ../REPOSITORY.worktrees.",
        example="~/worktrees/app",
        allows_system_scope=True,
    ),
    ConfigField(
        "run.copy",
        ValueKind.LIST,
        "Ignored files, or globs of them, to copy into each worktree.",
        example=[".env"],
    ),
    ConfigField(
        "run.setup", ValueKind.TEXT, "A command that prepares each new worktree.", example="npm ci"
    ),
    ConfigField(
        "run.teardown",
        ValueKind.TEXT,
        "A command that runs in a worktree before it is removed.",
        example="docker compose down",
    ),
    ConfigField(
        "run.verify_jobs",
        ValueKind.INT,
        "The maximum number of verifications that the merge queue runs at once.",
        default=4,
        allows_system_scope=True,
        minimum=1,
    ),
    ConfigField(
        "run.verify",
        ValueKind.LIST,
        "Commands that must pass before a change advances.",
        example=["make test"],
    ),
    ConfigField(
        "run.sandbox",
        ValueKind.TEXT,
        "Whether workers are confined. `required` refuses to run where they cannot be.",
        default="auto",
        choices=("auto", "required", "none"),
        allows_system_scope=True,
    ),
    ConfigField(
        "run.sandbox_paths",
        ValueKind.LIST,
        "Further paths that confined workers and commands may read and write.",
        example=["~/.local/share/my-tool"],
        allows_system_scope=True,
    ),
    ConfigField(
        "run.memory_limit",
        ValueKind.TEXT,
        "The most memory that each process of a worker or command may allocate.",
        example="4G",
        allows_system_scope=True,
    ),
    ConfigField(
        "run.verify_timeout",
        ValueKind.SECONDS,
        "The timeout of each verify command, in seconds.",
        default=1800,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.protected_paths",
        ValueKind.LIST,
        "Paths, as .gitignore patterns, that a change lands in only after `fab approve`.",
        example=[".github/", "migrations/"],
    ),
    ConfigField(
        "run.require_approval",
        ValueKind.BOOL,
        "Whether every change waits for `fab approve` before it lands.",
        default=False,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.timeout",
        ValueKind.SECONDS,
        "The timeout of each worker of `fab run` and `fab dispatch run`, in seconds. "
        "0 disables it.",
        default=14400,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.stall",
        ValueKind.SECONDS,
        "Seconds without output, CPU use or file writes after which a headless worker is "
        "terminated. 0 disables it. An idle pane is reported after at most 60 seconds.",
        default=1800,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.hook_timeout",
        ValueKind.SECONDS,
        "The timeout of each stage hook, in seconds. 0 disables it.",
        default=1800,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.escalate",
        ValueKind.TEXT,
        "The profile that apply uses after two failed reworks: strong, for agent.profiles.strong; "
        "another role; or a provider.",
        example="strong",
        allows_system_scope=True,
    ),
    ConfigField(
        "run.advisor",
        ValueKind.TEXT,
        "The profile that diagnoses the failures before an escalated apply, or none. If unset, "
        "that of run.escalate.",
        example="review",
        allows_system_scope=True,
    ),
    ConfigField(
        "run.reviewers",
        ValueKind.LIST,
        "The roles or providers that review each snapshot in parallel. Any must-fix blocks.",
        example=["claude", "codex"],
        allows_system_scope=True,
    ),
    ConfigField(
        "run.require_other_vendor",
        ValueKind.BOOL,
        "Whether one reviewer must be from another vendor than the author, also after a fallback.",
        default=False,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.context_limit",
        ValueKind.INT,
        "Tokens of context at which a headless worker is replaced by a new conversation. "
        "0 means only when the model's context overflows.",
        default=250_000,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.result_grace",
        ValueKind.SECONDS,
        "Seconds that a worker may keep running after writing its result.",
        default=30,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.label_interval",
        ValueKind.SECONDS,
        "Seconds between two polls of GitHub by `fab run --watch --label`.",
        default=60,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.metrics",
        ValueKind.BOOL,
        "Whether runs keep a local record of time and cost.",
        default=True,
        allows_system_scope=True,
    ),
    ConfigField(
        "run.notify",
        ValueKind.TEXT,
        "A command or webhook URL that is notified when a run needs your input or ends.",
        example="./scripts/notify.sh",
        allows_system_scope=True,
    ),
    ConfigField(
        "hosts",
        ValueKind.MAP,
        "Remote hosts that can run workers, by name.",
        example={"build": {"ssh": "build", "slots": 4, "root": "~/fab-work"}},
        allows_system_scope=True,
    ),
    ConfigField("hosts.<name>.ssh", ValueKind.TEXT, "The destination, as passed to ssh."),
    ConfigField(
        "hosts.<name>.slots",
        ValueKind.INT,
        "The maximum number of concurrent workers on the host.",
        minimum=1,
    ),
    ConfigField("hosts.<name>.root", ValueKind.TEXT, "The working directory of fab on the host."),
    ConfigField("hosts.<name>.path", ValueKind.LIST, "Directories on the host to add to PATH."),
    ConfigField(
        "hosts.<name>.env",
        ValueKind.LIST,
        "Names of the local environment variables to forward. No others are forwarded.",
    ),
    ConfigField(
        "hosts.<name>.slurm",
        ValueKind.MAP,
        "Options for sbatch. If this key is present, workers run as Slurm jobs.",
    ),
    ConfigField(
        "guard.protect_source",
        ValueKind.BOOL,
        "Whether the guard prevents an orchestrating agent from editing source files.",
        default=False,
    ),
)

TOP_LEVEL_FIELDS = tuple(field for field in FIELDS if "<" not in field.key)
"""The keys that have a scope, a default and a variable of their own."""
