from tests.support.changes import change, run_fab
from tests.support.tmux import tmux_server

__all__ = ["change", "run_fab", "tmux_server"]
