"""OpenSSH's `StrictHostKeyChecking` and known_hosts files. asyncssh does not read that option."""

import base64
import hmac
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import cast

import asyncssh
from asyncssh.config import SSHConfig


class HostKeyPolicy:
    """The host keys that the ssh configuration `config` accepts for `host`. Methods block.

    `known_hosts` is the argument of `asyncssh.connect`. It is None if an unlisted key is
    acceptable, and `accept_key` then completes the check.
    """

    def __init__(self, config: SSHConfig, host: str) -> None:
        self._user_files = cast(list[str], config.get("UserKnownHostsFile") or [])
        self._is_hashed = bool(config.get("HashKnownHosts"))
        name, port = str(config.get("Hostname", host)).lower(), config.get("Port", 22)
        self._name = str(config.get("HostKeyAlias") or (name if port == 22 else f"[{name}]:{port}"))
        global_files = cast(list[str], config.get("GlobalKnownHostsFile") or [])
        known_hosts = _read_known_hosts(self._user_files + global_files)
        keys, authorities, self._revoked_keys, *_ = known_hosts.match(self._name, "", None)
        self._is_new = not (keys or authorities)
        mode = str(config.get("StrictHostKeyChecking")).lower()
        is_accepted = mode in ("no", "off", "false") or (mode == "accept-new" and self._is_new)
        self.known_hosts = None if is_accepted else known_hosts

    def accept_key(self, key: asyncssh.SSHKey) -> bool:
        """Return False if the server's `key` is revoked. The key of a new host is stored."""
        if key in self._revoked_keys:
            return False
        if self.known_hosts is None and self._is_new and self._user_files:
            path = Path(os.path.expanduser(self._user_files[0]))
            # As in OpenSSH, a file that cannot be written does not prevent the connection.
            with suppress(OSError):
                path.parent.mkdir(0o700, exist_ok=True)
                with open(path, "a+b") as file:
                    file.seek(max(file.tell() - 1, 0))
                    separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
                    file.write(separator + self._format_name() + b" " + key.export_public_key())
        return True

    def _format_name(self) -> bytes:
        if not self._is_hashed:
            return self._name.encode()
        digest = hmac.digest(salt := os.urandom(20), self._name.encode(), "sha1")
        return b"|1|%s|%s" % (base64.b64encode(salt), base64.b64encode(digest))


def _read_known_hosts(paths: Iterable[str]) -> asyncssh.SSHKnownHosts:
    """Read `paths`, and skip unreadable files and malformed lines."""
    known_hosts = asyncssh.SSHKnownHosts()
    for path in paths:
        with suppress(OSError), open(os.path.expanduser(path), errors="replace") as file:
            for line in file:
                with suppress(ValueError):
                    # A comment, which follows the key, may have characters that asyncssh rejects.
                    known_hosts.load(" ".join(line.split()[: 4 if line.lstrip()[:1] == "@" else 3]))
    return known_hosts
