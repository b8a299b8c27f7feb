"""The process tree of a pane."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from fab.panes.agent_state import AGENT_PROGRAMS
from readiness.errors import PaneMissingError
from readiness.pane import Pane
from readiness.runner import run_blocking

_CLASSIFICATIONS = dict.fromkeys(AGENT_PROGRAMS, "agent") | {
    "node": "node",
    "git": "git",
    "gh": "git",
}


@dataclass(frozen=True)
class ProcessNode:
    """A process and its descendants. The root of a tree has `ppid` 0."""

    pid: int
    ppid: int
    program_name: str
    command_line: str
    classification: str
    children: list[ProcessNode]

    def to_json(self) -> dict[str, object]:
        """Return this subtree with the keys of `fab pane process --json`."""
        return {
            "pid": self.pid,
            "ppid": self.ppid,
            "comm": self.program_name,
            "cmdline": self.command_line,
            "classification": self.classification,
            "children": [child.to_json() for child in self.children],
        }

    def walk(self, depth: int = 0) -> Iterator[tuple[int, ProcessNode]]:
        """Yield the depth and node of this process and of each descendant, in preorder."""
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


def read_process_tree(pane: Pane) -> ProcessNode:
    """Return the process tree of `pane`. Raise PaneMissingError if the pane is dead."""
    if run_blocking(pane.is_dead()) or not (tree := _read_tree(pane.pid)):
        raise PaneMissingError(f"pane {pane.id} is dead")
    return tree


def _read_tree(pid: int) -> ProcessNode | None:
    """Return the tree rooted at `pid`, or None if that process has exited."""
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process.pid)

    def build_node(pid: int, parent_pid: int) -> ProcessNode | None:
        try:
            fields = psutil.Process(pid).as_dict(["name", "cmdline"])
        except psutil.NoSuchProcess:
            return None
        name, child_nodes = (
            fields["name"] or "",
            [build_node(child, pid) for child in children[pid]],
        )
        command_line, classification = (
            " ".join(fields["cmdline"] or ()),
            _CLASSIFICATIONS.get(name.lower(), "other"),
        )
        return ProcessNode(
            pid, parent_pid, name, command_line, classification, list(filter(None, child_nodes))
        )

    return build_node(pid, 0)
