"""An interactive headless Chromium, in a network namespace that has only loopback. Needs root."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.network import SYSTEM_PATH


@contextmanager
def open_browser(sandbox):
    """Yield a browser. Until then this thread, and each process it starts, is in its namespace."""
    executable = shutil.which("chromium", path=SYSTEM_PATH)
    assert executable, "Chromium is not installed; run .ci/install-system"
    with open("/proc/thread-self/ns/net") as original_namespace:
        os.unshare(os.CLONE_NEWNET)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], env={"PATH": SYSTEM_PATH}, check=True)
            with sync_playwright() as playwright:
                environment = {"PATH": SYSTEM_PATH, "HOME": str(sandbox.home)}
                yield playwright.chromium.launch(
                    executable_path=executable, env=environment, args=["--disable-lcd-text"]
                )
        finally:
            os.setns(original_namespace, os.CLONE_NEWNET)
