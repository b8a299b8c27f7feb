"""The location of the kit: skills, stage prompts, templates and scaffold."""

import os
from pathlib import Path

from supervisor.errors import FabError


def get_bundled_kit_dir() -> Path:
    """Return the kit directory of this package. In a source checkout it is beside `fab/`."""
    package = Path(__file__).parent
    return package / "kit" if (package / "kit").is_dir() else package.parent / "kit"


def get_kit_dir() -> Path:
    """Return the kit directory that FAB_KIT_PATH names, or else the bundled one."""
    override = os.environ.get("FAB_KIT_PATH")
    if not override:
        return get_bundled_kit_dir()
    path = Path(os.path.abspath(override))
    if not path.is_dir():
        raise FabError(f"FAB_KIT_PATH names {path}, which is not a directory; correct or unset it")
    return path
