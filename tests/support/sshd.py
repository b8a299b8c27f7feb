"""SSH hosts for a sandbox, served by asyncssh on loopback or by OpenSSH on a `NamespaceMachine`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import asyncssh

from supervisor.record import HostSpec
from tests.support.network import NamespaceMachine, TcpProxy
from tests.support.sandbox import wait_until

# The only programs on a host, which has neither Python nor fab.
_TOOL_NAMES = """
    awk cat chmod cksum cp date env git grep head id ln ls mkdir mkfifo mv nohup ps rm sed setsid sh
    sleep stty tail tmux touch tr true uname wc
"""
HOST_TOOLS = {name: path for name in _TOOL_NAMES.split() if (path := shutil.which(name))}


def generate_key():
    return asyncssh.generate_private_key("ssh-ed25519")


class LoopbackServer:
    """One SSH server for many hosts. The user name is the directory of a host's environment."""

    def __init__(self, directory):
        self.key = generate_key()
        self.key.write_private_key(directory / "host_key")
        self._process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("sshd_loopback.py"), directory / "host_key"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={},
        )
        self.port = int(self._process.stdout.readline())

    def close(self):
        with self._process:
            self._process.kill()


class SshTestHost:
    """A host with its own home and PATH, listed as `name` in the sandbox's ~/.ssh/config."""

    def __init__(self, sandbox, name):
        self.sandbox, self.name = sandbox, name
        self.directory = sandbox.base / name
        self.home, self.bin = self.directory / "home", self.directory / "bin"
        self.root = self.home / "fab-work"
        self.host_spec = HostSpec(ssh_destination=name)
        for path in self.home, self.bin:
            path.mkdir(parents=True)
        for tool, path in HOST_TOOLS.items():
            (self.bin / tool).symlink_to(path)
        shared = ("SANDBOX_MARKER", "GIT_CONFIG_NOSYSTEM", "LANG")
        self.env = {name: sandbox.env[name] for name in shared}
        self.env |= {
            "HOME": str(self.home),
            "PATH": str(self.bin),
            "TMUX_TMPDIR": str(self.directory),
        }
        self.ssh_dir = sandbox.home / ".ssh"
        self.ssh_dir.mkdir(exist_ok=True)
        self.identity = self.directory / "id"
        (key := generate_key()).write_private_key(self.identity)
        self.identity.chmod(0o600)
        key.write_public_key(self.directory / "authorized_keys")

    def write_script(self, name, body):
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.bin / name).chmod(0o755)

    def add_ssh_config(self, *lines):
        """Prepend `lines` for this host to ~/.ssh/config, so that they take precedence."""
        config = self.ssh_dir / "config"
        rest = config.read_text() if config.exists() else ""
        config.write_text("\n".join([f"Host {self.name}", *lines, rest]))

    def _register_host(self, user, key):
        where = ("HostName 127.0.0.1", f"Port {self.proxy.port}")
        self.add_ssh_config(*where, f"User {user}", f"IdentityFile {self.identity}")
        with open(self.ssh_dir / "known_hosts", "a") as known_hosts:
            known_hosts.write(f"[127.0.0.1]:{self.proxy.port} {key.export_public_key().decode()}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.proxy.close()


class LoopbackHost(SshTestHost):
    """A host served by `LoopbackServer`, which does not need root."""

    def __init__(self, sandbox, server, name="box"):
        super().__init__(sandbox, name)
        (self.directory / "environment").write_text(json.dumps(self.env))
        self.proxy = TcpProxy(server.port)
        self._register_host(str(self.directory), server.key)

    @property
    def peak_sessions(self):
        return int((self.directory / "peak").read_text())


class OpenSshHost(SshTestHost):
    """A host served by OpenSSH, which needs root. `settings` are lines for sshd_config."""

    def __init__(self, sandbox, name="box", settings=""):
        super().__init__(sandbox, name)
        (key := generate_key()).write_private_key(self.directory / "host_key")
        (self.directory / "host_key").chmod(0o600)
        (self.directory / "shadow").write_text("root:*:::::::\n")
        (self.directory / "passwd").write_text(
            f"root:x:0:0::{self.home}:/bin/bash\nsshd:*:990:65534::/run/sshd:/usr/sbin/nologin\n"
        )
        (self.directory / "sshd_config").write_text(
            f"{settings}\nListenAddress 127.0.0.1:22\nHostKey {self.directory}/host_key\n"
            f"AuthorizedKeysFile {self.directory}/authorized_keys\nStrictModes no\nUsePAM no\n"
            f"PasswordAuthentication no\nSetEnv {' '.join(map('='.join, self.env.items()))}\n"
        )
        self.machine = NamespaceMachine(
            name,
            self.directory,
            "mount --bind passwd /etc/passwd; mount --bind shadow /etc/shadow; mkdir /run/sshd\n"
            "/usr/sbin/sshd -f $PWD/sshd_config -E $PWD/sshd.log\n"
            "until [ -s /run/sshd.pid ]; do sleep 0.01; done",
        )
        self.proxy = TcpProxy(22, lambda: self.machine.pid)
        self._register_host("root", key)

    def reboot(self):
        self.machine.shut_down()
        self.machine.boot()

    def __exit__(self, *_):
        super().__exit__()
        self.machine.shut_down()


def wait_until_host_clean(root):
    """Wait until `root` has no working tree, and no attempt except claims of cancelled ones."""
    trees = "*/*-????????????????????????"
    wait_until(lambda: not [*root.glob(trees), *root.glob("attempts/*/run*")])
