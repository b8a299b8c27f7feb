"""A queue of changes whose scripted agent appends to one file."""

from fab.operator.state import read_state
from tests.support.sandbox import wait_until
from tests.support.scripted_agent import ScriptedAgent

APPEND_SCRIPT = 'make_edits; echo "$id" >>list.txt; write_success'


class QueueFixture:
    """An autopilot queue in `sandbox`. Calling it runs `fab operator autopilot`."""

    def __init__(self, sandbox):
        self.sandbox, self.agent = sandbox, ScriptedAgent(sandbox)
        self.agent.set_script("any.apply", APPEND_SCRIPT)
        sandbox.env["TMUX"] = "/none,1,0"
        sandbox.write_file("list.txt", "start\n")
        sandbox.commit_all()

    def start_queue(self, *changes, mode="cherry-pick-ladder"):
        """Create `changes`, uncommitted, and queue them. Each is `id` or `id:dependency,...`."""
        ids = []
        for change, _, dependencies in (spec.partition(":") for spec in changes):
            self.sandbox.add_change(
                change, extra=f"depends_on: [{dependencies}]\n" if dependencies else ""
            )
            ids.append(change)
        self("start", "--queue", ",".join(ids), "--mode", mode)

    def __call__(self, *args, **options):
        return self.sandbox.run_fab("operator", "autopilot", *args, **options)

    def spawn_autopilot(self, *args):
        return self.sandbox.spawn("fab", "operator", "autopilot", *args)

    @property
    def state(self):
        return read_state(self.sandbox.home / ".local/state/fab/operator/none.yaml")

    def wait_until_completed(self, *changes):
        wait_until(lambda: self.state.autopilot.completed == changes, 60)

    def get_worktree_path(self, change):
        return self.sandbox.worktree_root / f"260101-{change}-add-thing"
