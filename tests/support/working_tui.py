"""A variant of `tui.py` that passes each submitted prompt file to `scripted`.

Run as `working_tui.py DIRECTORY`. A pane's quirks are in `DIRECTORY/quirks.CHANGE.STAGE`, and its
log is `DIRECTORY/tui.CHANGE.STAGE`.
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path

Tui = runpy.run_path(str(Path(__file__).parents[1] / "support/tui.py"))["Tui"]


class WorkingTui(Tui):
    def record_event(self, kind, text):
        super().record_event(kind, text)
        if kind == "submit" and text.startswith("Read "):
            with open(text.split()[1]) as prompt:
                subprocess.Popen(["scripted"], stdin=prompt, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    control_directory, name = (
        Path(sys.argv[1]),
        "{FAB_WORKER_CHANGE}.{FAB_WORKER_STAGE}".format(**os.environ),
    )
    path = control_directory / f"quirks.{name}"
    quirks = path.read_text().split() if path.exists() else []
    WorkingTui(
        control_directory / f"tui.{name}", dict(quirk.partition("=")[::2] for quirk in quirks)
    ).run()
