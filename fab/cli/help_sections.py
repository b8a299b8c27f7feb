"""The sections of `fab --help`. A command that none of them names is listed under the last."""

HELP_SECTIONS = {
    "Start here": ("init", "add", "run", "top", "report", "diff", "revise", "clean"),
    "Steer a run": (
        *("queue", "pause", "approve", "message", "attach", "arc", "guard", "events", "web"),
    ),
    "Check past runs": ("audit", "stats"),
    "Set up": (
        *("demo", "setup", "config", "doctor", "sync", "update", "upgrade-repo"),
        *("migrations-status", "completion", "shell-init"),
    ),
    "Work on one change": (
        *("change", "status", "score", "preflight", "verify", "resolve", "log", "map"),
        *("write-set", "impact", "pr-meta", "pr-sync"),
    ),
    "Control agents": (
        *("dispatch", "pane", "agent", "resolve-agent", "batch", "operator", "bus", "mcp"),
        "serve",
    ),
    "Documentation": ("docs-index", "memory-index", "help", "fab-help", "skill", "kit-path"),
    "Other commands": (),
}
