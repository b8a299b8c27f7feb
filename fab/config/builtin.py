"""The built-in roles and providers."""

from typing import Any

ROLES = ("default", "operator", "doing", "review", "hydrate", "fast")
# A profile that no stage uses, for `run.escalate` to name.
ESCALATION_ROLE = "strong"
SESSION_ROLES = ("default", "operator")

_CLAUDE_FLAGS = "--permission-mode bypassPermissions"
_CODEX_FLAGS = (
    "--dangerously-bypass-approvals-and-sandbox -m {model} -c model_reasoning_effort={effort}"
)
_AGY_COMMAND = "agy --dangerously-skip-permissions"
_MODEL_FLAGS = "--model {model} --effort {effort}"

BUILTIN_PROVIDERS: dict[str, Any] = {
    "claude": {
        "interactive_command": (f'claude {_CLAUDE_FLAGS} -n "$(basename "$(pwd)")" {_MODEL_FLAGS}'),
        "headless_command": f"claude -p {_CLAUDE_FLAGS} {_MODEL_FLAGS}",
        "native": True,
        "profiles": {
            "default": {"model": "fable", "effort": "high"},
            "operator": {"model": "sonnet", "effort": "medium"},
            "doing": {"model": "opus", "effort": "high"},
            "review": {"model": "opus", "effort": "high"},
            "hydrate": {"model": "opus", "effort": "high"},
            "fast": {"model": "sonnet", "effort": "medium"},
        },
    },
    "codex": {
        "interactive_command": f"codex {_CODEX_FLAGS}",
        "headless_command": f"codex exec {_CODEX_FLAGS}",
        "profiles": {
            "default": {"model": "gpt-6-sol", "effort": "high"},
            "operator": {"model": "gpt-6-luna", "effort": "medium"},
            "doing": {"effort": "xhigh"},
            "review": {"effort": "xhigh"},
            "fast": {"model": "gpt-6-luna", "effort": "low"},
        },
    },
    "gemini": {
        "interactive_command": "gemini --yolo --skip-trust -m {model}",
        "headless_command": "gemini --yolo --skip-trust -m {model}",
        "profiles": {"default": {"model": "pro"}, "fast": {"model": "flash"}},
    },
    # agy and kimi ignore stdin. Only in a nested shell does $(cat) read the redirected prompt.
    "agy": {
        "interactive_command": _AGY_COMMAND + " --model {model}",
        "headless_command": (
            f"sh -c '{_AGY_COMMAND} --print-timeout 120m --model {{model}} -p \"$(cat)\"'"
        ),
        "profiles": {
            "default": {"model": "gemini-3.1-pro-high"},
            "fast": {"model": "gemini-3.6-flash-low"},
        },
    },
    # kimi's -m takes an alias from the user's own settings, so no model can be named here.
    "kimi": {
        "interactive_command": "kimi --auto -m {model}",
        "headless_command": "sh -c 'kimi -m {model} -p \"$(cat)\"'",
    },
}
