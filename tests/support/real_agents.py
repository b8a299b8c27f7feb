"""The real agent CLIs inside a sandbox, able to reach the mock model and nothing else.

Each is a launcher on the sandbox's PATH that execs into a network namespace with only loopback.
A user namespace goes with it, in which this user is not root, or Claude Code would refuse to skip
its permission prompts. Files, pids and tmux sockets are the same on both sides.
"""

import json
import os
import shlex
import shutil
import socket
import sys
from pathlib import Path

from tests.support.mock_model import MockModel

FAKE_API_KEY = "sk-fake-key-that-only-the-mock-accepts"
HEADLESS_COMMANDS = {
    "claude": "claude -p --permission-mode bypassPermissions --model claude-opus-5 --effort high",
    "codex": "codex exec --dangerously-bypass-approvals-and-sandbox -m gpt-5.6-sol",
    "gemini": "gemini --yolo",
}
INTERACTIVE_COMMANDS = {
    "claude": "claude --permission-mode bypassPermissions --model claude-opus-5",
    "codex": "codex --dangerously-bypass-approvals-and-sandbox -m gpt-5.6-sol",
    "gemini": "gemini --yolo",
}
# Enables loopback, sends a listening socket to the parent, and keeps the namespaces alive.
_NAMESPACE_SCRIPT = """
import fcntl, socket, struct
parent, listener = socket.socket(fileno=0), socket.socket()
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(listener, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
listener.bind(("127.0.0.1", 0))
listener.listen(128)
socket.send_fds(parent, [b"."], [listener.fileno()])
listener.close()
parent.recv(1)
"""


class RealAgents:
    """The CLIs of FAB_TEST_AGENTS, installed on a sandbox's PATH and connected to `model`.

    With `trust`, they already trust the sandbox's root; otherwise they show their trust dialogs.
    With `subscription`, Claude Code has a login instead of an API key. None of them retries a
    failed request.
    """

    def __init__(self, sandbox, trust=True, subscription=False):
        self.sandbox = sandbox
        self._parent_socket, child_socket = socket.socketpair()
        user = ("--map-user=1000", "--map-group=1000", "--keep-caps")
        with child_socket:
            self._namespace_process = sandbox.spawn(
                shutil.which("unshare"),
                *user,
                "--net",
                sys.executable,
                "-c",
                _NAMESPACE_SCRIPT,
                stdin=child_socket,
            )
        fds = socket.recv_fds(self._parent_socket, 1, 1)[1]
        assert fds, f"could not make a network namespace: {self._namespace_process.stderr.read()}"
        os.set_inheritable(fds[0], False)
        self.model = MockModel(socket.socket(fileno=fds[0]))
        installed = Path(os.environ["FAB_TEST_AGENTS"]).absolute()
        if not (sandbox.bin / "node").exists():
            sandbox.link_program("node")
        # A process cannot leave fab's sandbox, so the sandbox starts in the namespaces.
        bubblewrap = shlex.join([*self._enter_command, shutil.which("bwrap")])
        sandbox.write_script("bwrap", f'exec {bubblewrap} "$@"')
        trusted = [str(sandbox.root)] if trust else []
        for name, prepare in _CLIS.items():
            if (installed / name).exists():
                variables = prepare(sandbox, self.model.url, trusted)
                if subscription and name == "claude":
                    variables["CLAUDE_CODE_OAUTH_TOKEN"] = variables.pop("ANTHROPIC_API_KEY")
                self.write_launcher(installed / name, variables)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.model.close()
        self._parent_socket.close()

    @property
    def _enter_command(self):
        target = f"--target={self._namespace_process.pid}"
        return (shutil.which("nsenter"), target, "--user", "--net", "--preserve-credentials")

    def write_launcher(self, program, variables):
        variables = {"HOME": self.sandbox.home, **variables}
        exports = "".join(f"export {k}={shlex.quote(str(v))}\n" for k, v in variables.items())
        command, enter = f'{shlex.quote(str(program))} "$@"', shlex.join(self._enter_command)
        namespace = os.readlink(f"/proc/{self._namespace_process.pid}/ns/net")
        own_namespace = f"$({shutil.which('readlink')} /proc/self/ns/net)"
        if_entered = f'[ "{own_namespace}" != "{namespace}" ] || exec {command}'
        if_entered += '\nexport CLAUDE_CODE_TMPDIR="$TMPDIR"'
        self.sandbox.write_script(program.name, f"{exports}{if_entered}\nexec {enter} {command}")

    def run_fab_with_landlock(self, *args, **options):
        """Run fab in the namespaces, as on a machine where bubblewrap does not work."""
        self.sandbox.write_script("bwrap", "exit 1")
        return self.sandbox.run(*self._enter_command, "fab", *args, **options)


def _write_json(sandbox, path, value):
    sandbox.write_file(sandbox.home / path, value if isinstance(value, str) else json.dumps(value))


def _configure_claude(sandbox, url, trusted):
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [FAKE_API_KEY[-20:]], "rejected": []},
        "projects": {path: {"hasTrustDialogAccepted": True} for path in trusted},
    }
    _write_json(sandbox, ".claude.json", state)
    _write_json(sandbox, ".claude/settings.json", {"skipDangerousModePermissionPrompt": True})
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": FAKE_API_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        "CLAUDE_CODE_MAX_RETRIES": 0,
    }


def _configure_codex(sandbox, url, trusted):
    projects = "".join(f'[projects."{path}"]\ntrust_level = "trusted"\n' for path in trusted)
    _write_json(
        sandbox,
        ".codex/config.toml",
        'model_provider = "mock"\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n'
        # Record that the offer of a newer model was already answered.
        '[notice.model_migrations]\n"gpt-5.6-sol" = "gpt-6-sol"\n"gpt-5.6-luna" = "gpt-6-luna"\n'
        f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\nenv_key = "MOCK_KEY"\n'
        f'wire_api = "responses"\nrequest_max_retries = 0\nstream_max_retries = 0\n{projects}',
    )
    return {"MOCK_KEY": FAKE_API_KEY}


def _configure_gemini(sandbox, url, trusted):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "maxAttempts": 1},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-2.5-pro"},
    }
    _write_json(sandbox, ".gemini/settings.json", settings)
    _write_json(sandbox, ".gemini/trustedFolders.json", dict.fromkeys(trusted, "TRUST_FOLDER"))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": FAKE_API_KEY}


def _configure_kimi(sandbox, url, trusted):
    _write_json(
        sandbox,
        ".kimi-code/config.toml",
        f'default_model = "mock"\n[providers.mock]\ntype = "openai"\nbase_url = "{url}/v1"\n'
        f'api_key = "{FAKE_API_KEY}"\n'
        '[models.mock]\nprovider = "mock"\nmodel = "mock"\nmax_context_size = 200000\n',
    )
    return {"KIMI_DISABLE_TELEMETRY": 1, "KIMI_CODE_NO_AUTO_UPDATE": 1}


def _configure_opencode(sandbox, url, trusted):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": FAKE_API_KEY},
        "models": {"mock": {}},
    }
    settings = {"model": "mock/mock", "provider": {"mock": provider}}
    _write_json(sandbox, ".config/opencode/opencode.json", settings)
    return {"OPENCODE_DISABLE_AUTOUPDATE": 1, "OPENCODE_DISABLE_MODELS_FETCH": 1}


_CLIS = {
    "claude": _configure_claude,
    "codex": _configure_codex,
    "gemini": _configure_gemini,
    "kimi": _configure_kimi,
    "opencode": _configure_opencode,
}
