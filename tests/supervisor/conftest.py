import pytest

from supervisor.storage import yaml
from tests.support.pane_agent import PaneAgent
from tests.support.sandbox import wait_until
from tests.support.tmux import tmux_server  # noqa: F401

WRITE_RESULT_COMMAND = 'echo "status: success" > "$FAB_WORKER_RESULT"'


class DispatchFixture:
    """The apply stage of change ab12, with whatever command a test gives as its provider."""

    WRITE_RESULT_COMMAND = WRITE_RESULT_COMMAND

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.dir = sandbox.root / ".fab-dispatch/ab12"

    def set_command(self, command, **provider):
        self.sandbox.write_config(
            agent={"workers": "sh"}, providers={"sh": {"headless_command": command} | provider}
        )

    def start_worker(self, command, *flags, **options):
        self.set_command(command)
        return self("start", *flags, **({"stdin": "the prompt\n"} | options))

    def __call__(self, subcommand, *flags, **options):
        return self.sandbox.get_output("dispatch", subcommand, "ab12", "apply", *flags, **options)

    @property
    def record(self):
        return yaml.load_file(self.dir / "apply.yaml")

    def update_record(self, **fields):
        (self.dir / "apply.yaml").write_text(yaml.dump_document(self.record | fields))

    def wait_for_pids(self, count=1):
        """Wait for and return the pids that the command appends to the file `pids`."""
        path = self.sandbox.root / "pids"
        wait_until(lambda: path.exists() and path.read_text().count("\n") >= count)
        return [int(pid) for pid in path.read_text().split()]


@pytest.fixture
def stage(repo):
    repo.add_change(stage="apply")
    return DispatchFixture(repo)


@pytest.fixture
def pane_agent(repo, tmux_server):  # noqa: F811
    """Inside tmux, with the change ab12 at apply."""
    repo.add_change(stage="apply")
    return PaneAgent(repo, tmux_server)
