"""The keys that an SSH connection offers. asyncssh alone rejects some that OpenSSH accepts."""

import asyncio
import copy
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

import asyncssh
from asyncssh import SSHKeyPair
from asyncssh.config import SSHConfig
from asyncssh.public_key import decode_ssh_certificate

_DEFAULT_IDENTITY_FILES = [
    f"~/.ssh/id_{key_type}" for key_type in ("rsa", "ecdsa", "ecdsa_sk", "ed25519", "ed25519_sk")
]


class _Identities(NamedTuple):
    """The contents of the identity files. A key in `public_keys` may have no usable private key."""

    public_keys: set[bytes]
    key_pairs: list[SSHKeyPair]
    certificates: list[asyncssh.SSHCertificate]


class IdentityClient(asyncssh.SSHClient):
    """Supplies the keys of a connection that was opened with `client_keys=None`.

    It uses private members of the connection, for the configuration after `Match final`, and to
    bind the agent to the session, which keys from `ssh-add -h` require.
    """

    def connection_made(self, connection: asyncssh.SSHClientConnection) -> None:
        self._connection = connection
        self._agent: asyncssh.SSHAgentClient | None = None
        self._has_offered_keys = False

    def auth_completed(self) -> None:
        if self._agent:
            self._agent.close()
            self._agent = None

    def connection_lost(self, error: Exception | None) -> None:
        self.auth_completed()

    async def public_key_auth_requested(self) -> Sequence[SSHKeyPair] | None:
        """Return every key once, configured ones first: a server accepts few failed attempts."""
        if self._has_offered_keys:
            return None
        self._has_offered_keys = True
        config = self._connection._options.config
        identities = await asyncio.to_thread(_read_identities, config)
        agent_keys = await self._list_agent_keys(config)
        matching = [key for key in agent_keys if _get_public_key(key) in identities.public_keys]
        if config.get("IdentitiesOnly"):
            keys = [*matching, *identities.key_pairs]
        elif config.get("IdentityFile"):
            keys = [*matching, *identities.key_pairs, *agent_keys]
        else:
            keys = [*matching, *agent_keys, *identities.key_pairs]
        unique_keys: dict[bytes, SSHKeyPair] = {}
        for key in (*_attach_certificates(keys, identities.certificates), *keys):
            unique_keys.setdefault(key.public_data, key)
        return list(unique_keys.values())

    async def _list_agent_keys(self, config: SSHConfig) -> Sequence[SSHKeyPair]:
        path = cast(str | None, config.get("IdentityAgent", "SSH_AUTH_SOCK")) or ""
        if path == "SSH_AUTH_SOCK" or path.startswith("$"):
            path = os.environ.get(path.removeprefix("$"), "")
        if path:
            with suppress(OSError, ValueError):
                self._agent = asyncssh.SSHAgentClient(os.path.expanduser(path))
                await self._connection._bind_agent(self._agent)
                return await self._agent.get_keys()
        return []


def _read_identities(config: SSHConfig) -> _Identities:
    identities = _Identities(set(), [], [])
    paths = cast(list[str], config.get("IdentityFile", _DEFAULT_IDENTITY_FILES))
    for path in paths:
        if private_key := _try_read(asyncssh.read_private_key, path):
            identities.key_pairs.extend(asyncssh.load_keypairs([private_key]))
        for public_path in path, f"{path}.pub":
            if public_key := _try_read(asyncssh.read_public_key, public_path):
                identities.public_keys.add(public_key.public_data)
    implied_paths = [f"{path.removesuffix('.pub')}-cert.pub" for path in paths]
    for path in (*cast(list[str], config.get("CertificateFile", [])), *paths, *implied_paths):
        if certificate := _try_read(asyncssh.read_certificate, path):
            identities.certificates.append(certificate)
            identities.public_keys.add(certificate.key.public_data)
    return identities


def _try_read[T](read: Callable[[str], T], path: str) -> T | None:
    """Return None if `path` is missing, unreadable, encrypted or of another type."""
    try:
        return read(path)
    except OSError, ValueError:
        return None


def _get_public_key(key: SSHKeyPair) -> bytes:
    """Return the plain public key of `key`, which may be a certificate in the agent."""
    with suppress(ValueError):
        return decode_ssh_certificate(key.public_data).key.public_data
    return key.public_data


def _attach_certificates(
    keys: Sequence[SSHKeyPair], certificates: Sequence[asyncssh.SSHCertificate]
) -> list[SSHKeyPair]:
    certified_keys = []
    for certificate in certificates:
        if key := next((k for k in keys if k.public_data == certificate.key.public_data), None):
            certified_keys.append(copy.copy(key))
            certified_keys[-1].set_certificate(certificate)
    return certified_keys
