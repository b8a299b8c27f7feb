"""A fake agent TUI, with the quirks that were measured in real ones.

Run as `tui.py LOG [quirk[=value]...]`. It appends a JSON line to LOG for each event:
`["submit", text]`, `["answer", key]`, and `["key", key]` for each key that reaches a dialog.

    cooked=FILE          leaves the tty cooked until FILE exists, then drops what was typed
    drop_input=FILE      raw, but discards keys until FILE exists
    frozen=FILE          raw, but reads nothing until FILE exists
    dialog               a dialog that letters, digits, space and Enter answer; C-g also opens it
    dialog_after_idle=S  an input box for S seconds, then that dialog
    dialog_after_busy=S  an input box while it computes for S seconds, then that dialog
    dialog_after_submit  that dialog after the first submission
    masked               a password field
    clock                redraws a clock continuously
    partial_repaint      pauses in each repaint, with the cursor on the frame below the box
    ignore_enter         ignores Enter
    newline=N            inserts a line break for each of the first N Enters
    late=S               accepts Enter, but reads and repaints nothing for S seconds
    style=NAME           frames the box as one real agent does: rules, frame or bar
    draft=TEXT           starts with this in the box; a `|` in it is where the cursor is
"""

import codecs
import json
import os
import re
import select
import sys
import termios
import time
import tty
import unicodedata

STYLES = {"rules": ("❯ ", "  "), "frame": ("│ > ", "│   "), "bar": ("  ┃  ", "  ┃  ")}
INPUT_ROWS = 6
KEY_PATTERN = re.compile(r"\x1b\[200~(.*?)\x1b\[201~|[^\x1b]", re.DOTALL)


def count_cells(text):
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def wrap_text(text, width):
    rows = [""]
    for char in text:
        if char == "\n" or count_cells(rows[-1] + char) > width:
            rows.append("")
        rows[-1] += char.strip("\n")
    return rows


class Tui:
    def __init__(self, log, quirks):
        self.log, self.quirks = log, quirks
        self.left, _, self.right = quirks.get("draft", "").partition("|")
        self.is_dialog_open = "dialog" in quirks
        self.newlines = int(quirks.get("newline", 0))
        self.transcript = ["Scripted agent"]

    def record_event(self, *event):
        with open(self.log, "a") as file:
            file.write(json.dumps(event) + "\n")

    def is_quirk_active(self, quirk):
        return quirk in self.quirks and not os.path.exists(self.quirks[quirk])

    def run(self):
        if "cooked" in self.quirks:
            print("Starting", end=" ", flush=True)
        while self.is_quirk_active("cooked"):
            time.sleep(0.01)
        tty.setraw(0, termios.TCSAFLUSH)
        sys.stdout.write("\x1b[?2004h")
        dialog_at = time.monotonic() + float(
            self.quirks.get("dialog_after_idle", self.quirks.get("dialog_after_busy", "inf"))
        )
        decode, pending = codecs.getincrementaldecoder("utf-8")().decode, ""
        tick_s = 0.02 if self.quirks.keys() & {"clock", "dialog_after_idle"} else None
        while True:
            self.draw_screen()
            while self.is_quirk_active("frozen"):
                time.sleep(0.01)
            while (
                "dialog_after_busy" in self.quirks
                and not self.is_dialog_open
                and not select.select([0], [], [], 0)[0]
            ):
                if time.monotonic() > dialog_at:
                    self.is_dialog_open = True
                    self.draw_screen()
            if select.select([0], [], [], tick_s)[0]:
                pending += decode(os.read(0, 4096) or sys.exit())
            if time.monotonic() > dialog_at:
                self.is_dialog_open, dialog_at = True, float("inf")
            while key := KEY_PATTERN.match(pending):
                pending = pending[key.end() :]
                if not self.is_quirk_active("drop_input"):
                    self.handle_key(key[0], key[1])

    def handle_key(self, key, pasted):
        if self.is_dialog_open:
            self.record_event("key", pasted or key)
            if any(char.isalnum() or char in " \r" for char in pasted or key):
                self.record_event("answer", pasted or key)
                self.is_dialog_open = False
        elif pasted is not None:
            self.left += pasted if len(pasted) <= 150 else "[Pasted text]"
        elif key == "\x07":
            self.is_dialog_open = True
        elif key == "\r":
            self.handle_enter()
        elif key == "\x7f":
            self.left = self.left[:-1]
        else:
            self.left = "" if key == "\x15" else self.left + key

    def handle_enter(self):
        if "ignore_enter" in self.quirks:
            return
        if self.newlines:
            self.newlines -= 1
            self.left += "\n"
            return
        text, self.left, self.right = self.left + self.right, "", ""
        self.record_event("submit", text)
        self.transcript.append(f"❯ {text}")
        self.is_dialog_open = self.quirks.pop("dialog_after_submit", None) is not None
        time.sleep(float(self.quirks.get("late", 0)))

    def draw_screen(self):
        width, height = os.get_terminal_size()
        rows = [row for line in self.transcript for row in wrap_text(line, width)]
        if "clock" in self.quirks:
            rows.append(f"{time.monotonic():.2f}")
        if self.is_dialog_open:
            rows = ["Do you trust this folder?", "❯ 1. Yes", "  2. No"]
            x, y = 0, 1
        elif "masked" in self.quirks:
            rows = ["API key: " + "*" * len(self.left)]
            x, y = len(rows[0]), 0
        else:
            style = self.quirks.get("style", "rules")
            first_prefix, continuation_prefix = STYLES[style]
            text_width = width - len(first_prefix) - 2
            lines = wrap_text(self.left + self.right or "Ask anything", text_width)
            typed = wrap_text(self.left, text_width)
            hidden_row_count = max(0, len(typed) - INPUT_ROWS)
            input_rows = [
                (continuation_prefix if index else first_prefix) + line
                for index, line in enumerate(lines[hidden_row_count:])
            ]
            border = "  ┃" if style == "bar" else "─" * width
            rows = [*rows[INPUT_ROWS + 5 - height :], "", border]
            x, y = (
                len(first_prefix) + count_cells(typed[-1]),
                len(rows) + len(typed) - hidden_row_count - 1,
            )
            rows += [*input_rows, border, "  ? for shortcuts"]
        rows += [""] * (height - len(rows))
        screen = "".join(f"\x1b[{index}H\x1b[K{row}" for index, row in enumerate(rows, 1))
        if "partial_repaint" in self.quirks:
            print(f"{screen}\x1b[{y + 2};9H", end="", flush=True)
            time.sleep(0.05)
        sys.stdout.write(f"{screen}\x1b[{y + 1};{x + 1}H")
        sys.stdout.flush()


if __name__ == "__main__":
    Tui(sys.argv[1], dict(arg.partition("=")[::2] for arg in sys.argv[2:])).run()
