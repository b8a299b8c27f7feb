"""Headless Chromium for local pages, in a network namespace without external access."""

import shutil

_FLAGS = """
    --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars
    --disable-lcd-text
"""


def run_chromium(sandbox, page, *flags):
    """Open the file `page` in Chromium, and return the completed process."""
    offline = (shutil.which("unshare"), "--map-root-user", "--net")
    argv = (shutil.which("chromium"), *_FLAGS.split(), f"--user-data-dir={sandbox.base}/browser")
    assert argv[0], "Chromium is not installed; run .ci/install-system"
    return sandbox.run(*offline, *argv, *flags, page.as_uri(), env={"PATH": "/usr/bin:/bin"})


def take_screenshot(sandbox, page, image_path, width, height):
    """Render the file `page` to `image_path`, in a window of `width` by `height` pixels."""
    run_chromium(sandbox, page, f"--window-size={width},{height}", f"--screenshot={image_path}")
