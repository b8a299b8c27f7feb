"""A project whose scripted agent works in panes."""

import json
import shlex
import shutil
from pathlib import Path

from supervisor.dispatch_paths import Dispatch
from tests.support.sandbox import wait_until
from tests.support.scripted_agent import ScriptedAgent

PROMPT_INSTRUCTION = "Read .fab-dispatch/ab12/apply-prompt.md and execute it."
CONTINUATION_INSTRUCTION = "Read .fab-dispatch/ab12/apply-continuation.md and execute it."

_TMUX_WRAPPER_SCRIPT = """
if [ -e {trap} ] && read -r when skip words <{trap}; then
    case "$*" in *"$words"*)
        if [ "$skip" -gt 0 ]; then
            echo "$when $((skip - 1)) $words" >{trap}
        else
            rm {trap}
            [ "$when" = before ] || {tmux} "$@"
            kill -9 $PPID
            exit
        fi ;;
    esac
fi
exec {tmux} "$@"
"""


class PaneAgent(ScriptedAgent):
    """A scripted agent in panes. `env` runs `fab` inside the first pane of `server`, if any."""

    def __init__(self, sandbox, server=None):
        self.server, self.env = server, server.env if server else {}
        program = Path(__file__).with_name("working_tui.py")
        self.tui_command = shlex.join(
            ["python3", "-IS", str(program), str(sandbox.base / "control")]
        )
        super().__init__(sandbox)
        self.apply_dispatch = Dispatch(sandbox.root, "ab12", "apply")

    def write_config(self, command=None, **sections):
        super().write_config({"interactive_command": command or self.tui_command}, **sections)

    def set_quirks(self, name, *quirks):
        (self.control_directory / f"quirks.{name}").write_text(" ".join(quirks))

    def read_events(self, kind="submit", name="ab12.apply"):
        path = self.control_directory / f"tui.{name}"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [value for event, value in map(json.loads, lines) if event == kind]

    def run_dispatch_command(self, subcommand, *args, env=None, **options):
        """Run `fab dispatch SUBCOMMAND ab12 apply`."""
        argv = ("dispatch", subcommand, "ab12", "apply", *args)
        return self.sandbox.run_fab(*argv, env=self.env | (env or {}), **options)

    def get_state(self):
        return self.run_dispatch_command("status").stdout.strip()

    def open_pane(self, *args, **options):
        self.run_dispatch_command("open", *args, stdin="Do the work.\n", **options)
        return self.apply_dispatch.load_record()

    def open_ready_pane(self):
        """Open a TUI, wait for its first frame and mark it as probed, to skip the start-up wait."""
        record = self.open_pane()
        wait_until(lambda: self.server.capture_screen(record.pane))
        self.server("set-option", "-p", "-t", record.pane, "@fab_ready", record.pane_pid)
        return record

    def kill_fab(self, when, words, skip=0):
        """SIGKILL the next fab `before` or `after` a tmux call whose arguments contain `words`.

        The first `skip` matching calls run normally.
        """
        trap = self.sandbox.base / "trap"
        if not (self.sandbox.bin / "tmux").exists():
            self.sandbox.write_script(
                "tmux", _TMUX_WRAPPER_SCRIPT.format(trap=trap, tmux=shutil.which("tmux"))
            )
        trap.write_text(f"{when} {skip} {words}\n")
