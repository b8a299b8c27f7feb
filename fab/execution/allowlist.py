"""The paths that each stage may write. No I/O. Paths are relative to the project's root."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from fab.change.resolve import STATE_FILES
from fab.config.docs_roots import DocsRoot
from fab.stage import Stage

# The stages that implement, and whose edits are therefore verified and reviewed afterwards.
AUTHOR_STAGES = frozenset({Stage.APPLY, Stage.REVIEW_PR})
_PROTECTED = ("fab/project/", "fab/changes/", "fab/arcs/")
_MARKDOWN = re.compile(r"\.(md|markdown|rst|adoc)$", re.I)
_ILLUSTRATION = re.compile(r"(^|/)docs?/.*\.(txt|mdx|png|jpe?g|gif|svg|webp|mmd|puml)$", re.I)
# These look like documents, and are read by a tool or an agent.
_INSTRUCTIONS = re.compile(
    r"(^|/)(\.[^./]|(AGENTS|CLAUDE|GEMINI)[^/]*\.md$|[^/]*requirements[^/]*\.txt$|CMakeLists\.txt$)"
)


@dataclass(frozen=True)
class Allowlist:
    """What `stage` may write for the change whose directory is named `change_name`.

    `user_files` are the names in that directory that came from the user. `intake` is its text.
    """

    stage: Stage
    change_name: str
    user_files: Collection[str] = ()
    intake: str = ""
    is_spike: bool = False
    docs_roots: Collection[DocsRoot] = ()

    def allows(self, path: str) -> bool:
        """Return True if the stage may create, edit or delete `path`."""
        if (name := path.removeprefix(f"fab/changes/{self.change_name}/")) != path:
            if self.stage is Stage.INTAKE:
                return name in (*STATE_FILES, "intake.md")
            if name == "plan.md":
                return self.stage in AUTHOR_STAGES or self.stage is Stage.REVIEW
            return name in STATE_FILES or not (name == "intake.md" or name in self.user_files)
        if self.is_spike:
            return False
        if path.startswith(_PROTECTED):
            return self.stage in AUTHOR_STAGES and self._is_named(path)
        if self.stage is Stage.HYDRATE:
            return is_document(path)
        if self.stage is Stage.SHIP:
            return any(root.is_generated(path) for root in self.docs_roots)
        return self.stage in AUTHOR_STAGES

    def _is_named(self, path: str) -> bool:
        """Another change's directory may be named as a whole, as for archiving it."""
        parts = path.split("/")
        names = [path, *(part for part in parts[2:-1] if re.match(r"\d{6}-", part))]
        return any(re.search(rf"{re.escape(name)}(?![\w-])", self.intake) for name in names)


def is_document(path: str) -> bool:
    """Return True if `path` is documentation, which changes no behaviour."""
    is_text = _MARKDOWN.search(path) or _ILLUSTRATION.search(path)
    return bool(is_text) and not _INSTRUCTIONS.search(path)
