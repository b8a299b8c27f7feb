"""Generate top.png, report.png and web.png from runs of `fab demo`: `python -m docs.pictures`.

Requires root, tmux and Chromium (`.ci/install-system`).
"""

import io
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tests.support.browser import take_screenshot
from tests.support.browser_session import open_browser
from tests.support.sandbox import Sandbox, wait_until
from tests.support.tmux import TmuxServer
from tests.support.web_server import WebServer

DOCS = Path(__file__).parent
COLUMNS, ROWS = 100, 20
# The id that `fab add` derives for the demo's slug command.
CHANGE_ID = "botn"
EXPECTED_TEXTS = ("Findings", "review 2", "working")
TERMINAL_TEMPLATE = """<!doctype html><meta charset="utf-8">
<body style="margin:10px;color:{foreground};background:{background}">
<pre style="margin:0;font:14px/16px 'DejaVu Sans Mono'">{code}</pre>"""


def render_terminal_image(sandbox, screen, image_path, columns, rows):
    """Render the tmux capture `screen`, with its colours, to the PNG file `image_path`."""
    console = Console(record=True, width=columns, file=io.StringIO(), force_terminal=True)
    text = Text.from_ansi(screen)
    for span in [span for span in text.spans if span.style.reverse]:
        text.stylize("not reverse black on bright_white", span.start, span.end)
    console.print(text, soft_wrap=True)
    html = console.export_html(theme=MONOKAI, code_format=TERMINAL_TEMPLATE, inline_styles=True)
    page = sandbox.write_file(sandbox.base / "screen.html", html)
    take_screenshot(sandbox, page, image_path, round(columns * 8.43) + 20, rows * 16 + 20)


def capture_web_page():
    with Sandbox() as sandbox, open_browser(sandbox) as browser:
        server = WebServer(sandbox, "--dir", sandbox.base / "textkit", command=("demo", "--web"))
        page = browser.new_page(viewport={"width": 1000, "height": 800})
        page.goto(server.url)
        page.get_by_role("link", name="Review the diff").click(timeout=120_000)
        page.locator(".line", has_text="turns a title").nth(1).get_by_role("button").click()
        page.keyboard.type("Say what happens to accented letters.")
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=DOCS / "web.png")


def main():
    with Sandbox() as sandbox:
        root = sandbox.base / "textkit"
        server = TmuxServer(sandbox, columns=COLUMNS, rows=ROWS)
        server("set-option", "-g", "status", "off")
        demo = sandbox.spawn("fab", "demo", "--dir", root)
        wait_until((root / ".fab-run").exists)
        pane = server.open_pane("fab top", cwd=root).id

        def capture_second_review():
            screen = server("capture-pane", "-p", "-e", "-N", "-t", pane)
            return screen if all(text in screen for text in EXPECTED_TEXTS) else None

        def select_reworked_change():
            """Select the change whose review fails, and return whether it is selected."""
            lines = server.capture_screen(pane).splitlines()
            row_index = next((n for n, line in enumerate(lines[2:8]) if CHANGE_ID in line), None)
            if row_index is not None:
                server("send-keys", "-t", pane, "Home", *["Down"] * row_index)
            return f"─ {CHANGE_ID}" in server.capture_screen(pane)

        wait_until(
            lambda: f"─ {CHANGE_ID}" in server.capture_screen(pane) or select_reworked_change()
        )
        screen = wait_until(capture_second_review)
        assert demo.wait() == 0
        render_terminal_image(sandbox, screen, DOCS / "top.png", COLUMNS, ROWS)
        sandbox.run_fab("report", "--html", sandbox.base / "report.html", cwd=root)
        take_screenshot(sandbox, sandbox.base / "report.html", DOCS / "report.png", 1000, 860)


if __name__ == "__main__":
    main()
    capture_web_page()
