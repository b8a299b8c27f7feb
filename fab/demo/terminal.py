"""The scripted agent as a minimal TUI whose input line accepts keys while a stage runs."""

import os
import re
import sys
import threading
import tty
from collections.abc import Callable
from pathlib import Path


class DemoTerminal:
    """The TUI. `handle_prompt` takes the text of a prompt file and returns the reply to show."""

    def __init__(self, handle_prompt: Callable[[str], str]) -> None:
        self._handle_prompt = handle_prompt
        self._input_line = ""
        self._transcript = ["A scripted agent: no model, no network."]
        self._draw_lock = threading.Lock()

    def run(self) -> None:
        """Process keyboard input until Ctrl-C, Ctrl-D or end of file."""
        tty.setraw(0)
        self._draw_screen()
        while (keys := os.read(0, 4096).decode(errors="ignore")) and keys not in "\x03\x04":
            for key in re.sub(r"\x1b\[[0-?]*[@-~]", "", keys):
                self._handle_key(key)
            self._draw_screen()

    def _handle_key(self, key: str) -> None:
        if key == "\r":
            line, self._input_line = self._input_line, ""
            self._transcript.append(f"» {line}")
            threading.Thread(target=self._handle_line, args=[line], daemon=True).start()
        elif key == "\x7f":
            self._input_line = self._input_line[:-1]
        elif key == "\x15":
            self._input_line = ""
        elif key.isprintable():
            self._input_line += key

    def _handle_line(self, line: str) -> None:
        if match := re.fullmatch(r"Read (.+) and execute it\.", line):
            self._transcript.append("Working...")
            self._transcript.append(self._handle_prompt(Path(match[1]).read_text()))
        else:
            self._transcript.append("I only follow the prompts that fab gives me.")
        self._draw_screen()

    def _draw_screen(self) -> None:
        with self._draw_lock:
            separator = "─" * (os.get_terminal_size().columns - 1)
            rows = [*self._transcript, "", separator, f"> {self._input_line}"]
            sys.stdout.buffer.write(("\x1b[H" + "\x1b[K\r\n".join(rows) + "\x1b[J").encode())
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    from fab.demo.agent import run_demo_stage

    DemoTerminal(run_demo_stage).run()
