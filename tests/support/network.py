"""A TCP proxy that tests can disconnect or pause, and daemons in their own namespaces."""

import contextlib
import ctypes
import os
import socket
import subprocess
import threading

import psutil

from tests.support.sandbox import is_process_alive

_CLONE_NEWNET = 0x40000000
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class TcpProxy:
    """A loopback proxy that forwards to `port` in the network namespace of the process `pid()`."""

    def __init__(self, port, pid=None):
        self._target, self._pid = port, pid
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.connection_count = 0
        self.transferred_bytes = 0
        self.disconnect_at_bytes = None
        self._is_enabled = True
        self._traffic_allowed = threading.Event()
        self._traffic_allowed.set()
        self._sockets = []
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def disconnect(self):
        """Drop every connection, and each new one until `restore_traffic`."""
        self._is_enabled = False
        self.drop_connections()

    def drop_connections(self):
        while self._sockets:
            with contextlib.suppress(OSError, IndexError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def pause_traffic(self):
        """Keep connections open but forward no data, like a hung server or a suspended client."""
        self._traffic_allowed.clear()

    def restore_traffic(self):
        self._is_enabled, self.disconnect_at_bytes = True, None
        self._traffic_allowed.set()

    def close(self):
        self.disconnect()
        self._traffic_allowed.set()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve_connection, args=[client], daemon=True).start()

    def _serve_connection(self, client):
        with client, contextlib.suppress(OSError):
            if not self._is_enabled:
                return
            if self._pid:
                # This moves only the calling thread.
                with open(f"/proc/{self._pid()}/ns/net") as network:
                    if ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET):
                        return
            with socket.create_connection(("127.0.0.1", self._target)) as upstream:
                self.connection_count += 1
                self._sockets += [client, upstream]
                response_thread = threading.Thread(
                    target=self._forward_data, args=[upstream, client], daemon=True
                )
                response_thread.start()
                self._forward_data(client, upstream)
                response_thread.join()

    def _forward_data(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(256 * 1024):
                self._traffic_allowed.wait()
                self.transferred_bytes += len(data)
                if (
                    self.disconnect_at_bytes is not None
                    and self.transferred_bytes > self.disconnect_at_bytes
                ):
                    self.disconnect()
                sink.sendall(data)
        for connection in source, sink:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class NamespaceMachine:
    """A simulated machine with its own host name, processes, /run, boot id and loopback.

    It requires root. It runs `script`, and stays up until `shut_down` kills all of its processes.
    """

    def __init__(self, name, directory, script):
        self.name, self._directory, self._script = name, directory, script
        self.boot()

    def boot(self):
        (self._directory / "boot_id").write_text(f"{os.urandom(16).hex()}\n")
        (self._directory / "hosts").write_text(f"127.0.0.1 localhost {self.name}\n")
        setup = f"""set -e
            ip link set lo up; ip address add 127.0.0.2/8 dev lo; hostname {self.name}
            mount -t tmpfs none /run; mount --bind hosts /etc/hosts
            mount --bind boot_id /proc/sys/kernel/random/boot_id
            {self._script}
            echo up; exec >/dev/null; read -r _"""
        namespaces = ("--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
        self._process = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", setup],
            cwd=self._directory,
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdout.readline() == b"up\n", f"{self.name} did not come up"
        self.pid = psutil.Process(self._process.pid).children()[0].pid

    def run_script(self, script):
        enter = ["nsenter", "-t", str(self.pid), "-n", "-u", "-p", "-m", f"--wd={self._directory}"]
        return subprocess.run(
            [*enter, "sh", "-ec", script],
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout

    def find_processes(self, name):
        return [p for p in psutil.Process(self.pid).children(recursive=True) if _has_name(p, name)]

    def shut_down(self):
        if self._process.poll() is None:
            self._process.communicate()


def _has_name(process, name):
    with contextlib.suppress(psutil.Error):
        return process.name() == name and is_process_alive(process.pid)
