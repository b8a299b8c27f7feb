from tests.support.tmux import tmux_server  # noqa: F401
