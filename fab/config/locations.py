"""The paths of the config files, which depend on the project's pin."""

from pathlib import Path
from typing import NamedTuple

from fab.formats import Formats, get_formats
from fab.project import Project

# The top-level keys that fab-kit's `config upgrade` deletes if `Formats.agent_keys_retired` is set.
AGENT_KEYS = ("agent", "agent_presets", "clis", "providers")
# fab-kit neither reads nor writes this file.
AGENTS_FILE_NAME = "agents.yaml"
_SYSTEM_PATHS = (get_formats(None).system_config_path, Formats().system_config_path)


class ConfigFile(NamedTuple):
    """A config file of `tier`, which is "project" or "system".

    `former_path` is an existing file that is read instead of `path` until a write moves it there.
    """

    tier: str
    path: Path
    formats: Formats
    former_path: Path | None = None

    @property
    def is_system(self) -> bool:
        """Whether this is a per-user file."""
        return self.tier == "system"

    @property
    def is_agents_file(self) -> bool:
        """Whether this is an `agents.yaml`, which has no generated section."""
        return self.path.name == AGENTS_FILE_NAME

    @property
    def read_path(self) -> Path:
        """The path that holds the file's current text."""
        return self.former_path if self.former_path and not self.path.exists() else self.path

    @property
    def agents_file(self) -> ConfigFile:
        """The `agents.yaml` of the same tier."""
        sibling = Path.home() / _SYSTEM_PATHS[0] if self.is_system else self.path
        return ConfigFile(self.tier, sibling.with_name(AGENTS_FILE_NAME), self.formats)

    def select_file(self, key: str) -> ConfigFile:
        """Return the file of this tier that the dotted `key` is written to."""
        is_agent_key = key.partition(".")[0] in AGENT_KEYS
        if is_agent_key and (self.formats.agent_keys_retired or self.agents_file.path.exists()):
            return self.agents_file
        return self


def get_project_config_file(project: Project, formats: Formats | None = None) -> ConfigFile:
    """Return the config file of `project`. `formats` defaults to those of its pin."""
    return ConfigFile("project", project.config_path, formats or get_formats(project))


def get_system_config_file(formats: Formats) -> ConfigFile:
    """Return the per-user config file: at the path of `formats`, unless only the other one exists.

    A file is moved from the former path to the new one, and never back.
    """
    path = Path.home() / formats.system_config_path
    new_path, former_path = (Path.home() / name for name in _SYSTEM_PATHS)
    if not path.exists():
        if new_path.exists():
            return ConfigFile("system", new_path, formats)
        if former_path.exists():
            return ConfigFile("system", new_path, formats, former_path)
    return ConfigFile("system", path, formats)
