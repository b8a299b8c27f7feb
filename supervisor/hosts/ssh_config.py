"""OpenSSH's configuration, where asyncssh alone reads it differently."""

import getpass
import os
from pathlib import Path
from typing import Any, ClassVar

from asyncssh.config import SSHClientConfig

from supervisor.hosts.ssh_host_keys import HostKeyPolicy

_SYSTEM_CONFIG_PATH = Path("/etc/ssh/ssh_config")
_DEFAULTS_PATH = Path(__file__).with_name("ssh_defaults")


class _ClientConfig(SSHClientConfig):
    """As in OpenSSH, a shell runs `ProxyCommand`, and it and `ProxyJump` exclude each other."""

    def _set_proxy(self, option: str, args: list[str]) -> None:
        value = args.pop(0)
        if "ProxyCommand" not in self._options and not self._options.get("ProxyJump"):
            self._set_literal_string(option, [value])

    _handlers: ClassVar[Any] = SSHClientConfig._handlers | {  # type: ignore[misc]
        "proxycommand": ("ProxyCommand", _set_proxy),
        "proxyjump": ("ProxyJump", _set_proxy),
        "stricthostkeychecking": ("StrictHostKeyChecking", SSHClientConfig._set_string),
        "hashknownhosts": ("HashKnownHosts", SSHClientConfig._set_bool),
    }


def build_connect_options(
    host: str, port: int | None, user: str
) -> tuple[dict[str, Any], HostKeyPolicy]:
    """Return the arguments of `asyncssh.connect`, and the policy for the host's key. Blocks.

    `tunnel` is the text of `ProxyJump`.
    """
    candidates = (Path.home() / ".ssh/config", _SYSTEM_CONFIG_PATH, _DEFAULTS_PATH)
    paths = [path for path in candidates if os.access(path, os.R_OK)]
    target = (getpass.getuser(), user or (), host, port or (), (), ())
    config = _ClientConfig.load(None, paths, False, False, False, *target)
    if config.has_match_final():
        config = _ClientConfig.load(config, paths, True, False, True, *target)
    host_keys = HostKeyPolicy(config, host)
    command, shell = config.get("ProxyCommand"), os.environ.get("SHELL") or "/bin/sh"
    options = {
        "host": host,
        "port": port or (),
        "username": user or (),
        "config": paths,
        "known_hosts": host_keys.known_hosts,
        "tunnel": config.get("ProxyJump"),
        "proxy_command": [shell, "-c", f"exec {command}"] if command else None,
        "connect_timeout": config.get("ConnectTimeout") or None,
    }
    return options, host_keys
