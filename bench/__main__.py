"""Run benchmarks: `python -m bench [NAME...]`, where bench/NAME.py has a `run_benchmark()` of rows.

`python -m bench overnight` and `python -m bench replay` have their own options; see `--help`.
"""

import importlib
import os
import platform
import sys
from pathlib import Path

if sys.argv[1:2] in (["overnight"], ["replay"]):
    sys.exit(importlib.import_module(f"bench.{sys.argv[1]}").main(sys.argv[2:]))

available_names = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[a-z]*.py")
    if "def run_benchmark(" in path.read_text()
)
names = sys.argv[1:] or available_names
if unknown_names := set(names) - set(available_names):
    sys.exit(
        f"no benchmark named {', '.join(unknown_names)}; there are {', '.join(available_names)}"
    )
machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
print(f"{machine}, Python {platform.python_version()}")
for name in names:
    module = importlib.import_module(f"bench.{name}")
    titles = getattr(module, "COLUMN_TITLES", ("fab", "fab-kit", "fab's lead"))
    print(f"\n### {name}\n\n| | {' | '.join(titles)} | |\n|---|---|---|---|---|")
    for row in module.run_benchmark():
        print("| " + " | ".join(row.get_cells()) + " |", flush=True)
