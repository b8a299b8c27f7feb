"""Client configurations with which both the real `ssh` and fab must connect to the real sshd."""

import asyncio
import shutil
import sys

import pytest

from supervisor.hosts.ssh import SshTransport
from tests.support.sshd import generate_key

pytestmark = pytest.mark.system

# Each case is a shell script and lines for ~/.ssh/config. The server accepts the key `id`, and
# certificates from `ca`. The agent starts with eight other keys.
LOAD_KEY = "ssh-add -q id"
SIGN_KEY = "ssh-keygen -q -s ca -I test -n root other.pub"
ONLY_FILES = "IdentitiesOnly yes\nIdentityFile {dir}/id"
CASES = {
    "public key as identity": (f"{LOAD_KEY}; rm id", "IdentityFile {dir}/id.pub"),
    "public key as only identity": (f"{LOAD_KEY}; rm id", ONLY_FILES + ".pub"),
    "only the .pub file exists": (f"{LOAD_KEY}; rm id", ONLY_FILES),
    "ninth key in the agent": (LOAD_KEY, "IdentityFile {dir}/id"),
    "encrypted key in the agent": (
        f"{LOAD_KEY}; rm id.pub; ssh-keygen -q -p -a 1 -N passphrase -f id",
        ONLY_FILES,
    ),
    "corrupt identity": (
        "echo text >bad; mkdir directory",
        "IdentityFile {dir}/bad\nIdentityFile {dir}/directory\n" + ONLY_FILES,
    ),
    "corrupt .pub file": ("echo text >id.pub", ONLY_FILES),
    "certificate": (SIGN_KEY, "IdentitiesOnly yes\nIdentityFile {dir}/other"),
    "certificate of an agent key": (
        f"ssh-add -q other; {SIGN_KEY}; rm other; mv other-cert.pub certificate",
        "CertificateFile {dir}/certificate\nIdentityFile {dir}/other.pub",
    ),
    "certificate only in the agent": (
        f"ssh-add -qD; {SIGN_KEY}; ssh-add -q other; rm other other-cert.pub",
        "IdentityFile {dir}/absent",
    ),
    "agent in a variable": (
        f"{LOAD_KEY}; rm id",
        "IdentityAgent $SSH_AUTH_SOCK\nIdentityFile {dir}/id.pub",
    ),
    "missing agent": ("", "IdentityAgent {dir}/absent\nIdentityFile {dir}/id"),
    "malformed known_hosts": (
        r"{ printf 'word\n@marker a b c\n\377\376 x\n'; sed 's/^[^ ]*/|1|x/' known_hosts;"
        r" sed 's/$/ caf\xe9/' known_hosts; } >new; mv new known_hosts",
        ONLY_FILES,
    ),
    "accept-new": ("rm known_hosts", "StrictHostKeyChecking accept-new\n" + ONLY_FILES),
    "changed host key": (
        'echo "$(cut -d" " -f1 known_hosts) $(cat other.pub)" >new; mv new known_hosts',
        "StrictHostKeyChecking no\n" + ONLY_FILES,
    ),
    "hashed known_hosts": ("ssh-keygen -q -H -f known_hosts", ONLY_FILES),
    "unreadable known_hosts": ("", "GlobalKnownHostsFile {dir}\n" + ONLY_FILES),
    "shell syntax in ProxyCommand": (
        "",
        "ProxyCommand {python} {dir}/rela?.py $(echo %p) 2>/dev/null\n" + ONLY_FILES,
    ),
    "ProxyCommand none before ProxyJump": ("", "ProxyCommand none\nProxyJump box\n" + ONLY_FILES),
    "Match final": ("", "Match final all\n" + ONLY_FILES),
    "no timeout": ("", "ConnectTimeout 0\n" + ONLY_FILES),
    "unrelated options": (
        "",
        "IgnoreUnknown UseKeychain\nUseKeychain yes\nControlMaster auto\nCompression yes\n"
        "HostKeyAlgorithms +ssh-rsa\nPKCS11Provider {dir}/absent.so\n" + ONLY_FILES,
    ),
}
RELAY_SCRIPT = """
import os, select, socket, sys
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
while data := os.read(source := select.select([0, server.fileno()], [], [])[0][0], 65536):
    os.write(1 if source else server.fileno(), data)
"""


async def test_fab_connects_where_openssh_connects(create_backend, monkeypatch, subtests):
    backend = create_backend("openssh")
    host, sandbox = backend.host, backend.sandbox
    template, directory = sandbox.base / "template", sandbox.base / "client"
    template.mkdir()
    for name in ("ca", "other", *(f"extra{index}" for index in range(8))):
        (key := generate_key()).write_private_key(template / name)
        key.write_public_key(template / f"{name}.pub")
        (template / name).chmod(0o600)
    shutil.copy(host.identity, template / "id")
    shutil.copy(host.directory / "authorized_keys", template / "id.pub")
    shutil.copy(host.ssh_dir / "known_hosts", template)
    (template / "relay.py").write_text(RELAY_SCRIPT)
    with open(host.directory / "authorized_keys", "a") as authorized_keys:
        authorized_keys.write(f"cert-authority {(template / 'ca.pub').read_text()}")
    env = {"PATH": "/usr/bin:/bin", "SSH_AUTH_SOCK": str(sandbox.base / "agent")}
    monkeypatch.setenv("SSH_AUTH_SOCK", env["SSH_AUTH_SOCK"])
    sandbox.spawn("ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"], env=env).stdout.readline()
    config = host.ssh_dir / "config"

    for name, (script, lines) in CASES.items():
        with subtests.test(name):
            shutil.rmtree(directory, ignore_errors=True)
            shutil.copytree(template, directory)
            setup = f"cd {directory}; ssh-add -qD; ssh-add -q extra?; {script}"
            sandbox.run("sh", "-ec", setup, env=env)
            config.write_text(
                f"Host box\nHostName 127.0.0.1\nPort {host.proxy.port}\nUser root\nBatchMode yes\n"
                f"UserKnownHostsFile {directory}/known_hosts\n"
                + lines.format(dir=directory, python=sys.executable)
            )
            await asyncio.to_thread(sandbox.run, "ssh", "-F", config, "box", "true", env=env)
            if name == "accept-new":
                (directory / "known_hosts").unlink()
            async with SshTransport("box").open_shell() as shell:
                shell.stdin.write(b"echo connected\n")
                assert await shell.stdout.read() == b"connected\n"
