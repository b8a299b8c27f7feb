"""Validation of the `hosts` section of the configuration, and of the hosts that it names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ValidationError, model_validator

from fab.config.cascade import Config
from fab.config.schema import format_suggestion
from supervisor.errors import FabError
from supervisor.record import DEFAULT_ROOT, HostSpec

DEFAULT_SLOTS = 4

# fab sets these options itself, or they would prevent an attempt from being one identifiable job.
_RESERVED_SBATCH_OPTIONS = (
    "array chdir clusters error job-name no-requeue open-mode output requeue wait wrap"
)


def _validate_destination(destination: str) -> str:
    if not re.fullmatch(r"(?!-)\S*", destination):
        raise ValueError("should be one destination; put options in ~/.ssh/config")
    return destination


def _validate_directory(directory: str) -> str:
    if not directory.isprintable() or re.match(r"~[^/]|\$", directory):
        raise ValueError("should start with / or ~/, and be on one line")
    return directory


def _validate_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
        raise ValueError("should list variable names only")
    return name


def _validate_sbatch_option(option: Any) -> Any:
    if not re.fullmatch(r"[a-z][a-z-]+", _normalize_option(option)):
        raise ValueError("should be a long option of sbatch")
    if _normalize_option(option) in _RESERVED_SBATCH_OPTIONS.split():
        raise ValueError("cannot be set for a worker; remove it")
    return option


def _validate_scalar(value: Any) -> Any:
    if isinstance(value, dict | list):
        raise ValueError("should be one value")
    return value


def _normalize_option(option: object) -> str:
    return str(option).lstrip("-").replace("_", "-")


_Directory = Annotated[str, AfterValidator(_validate_directory)]
_SbatchOptions = dict[
    Annotated[Any, AfterValidator(_validate_sbatch_option)],
    Annotated[Any, AfterValidator(_validate_scalar)],
]


class _HostSection(BaseModel, frozen=True, defer_build=True):
    """The `hosts.<name>` section of the configuration."""

    ssh: Annotated[str, AfterValidator(_validate_destination)] = ""
    slots: int = DEFAULT_SLOTS
    root: _Directory = DEFAULT_ROOT
    path: tuple[_Directory, ...] = ()
    env: tuple[Annotated[str, AfterValidator(_validate_variable_name)], ...] = ()
    slurm: _SbatchOptions | None = None

    @model_validator(mode="after")
    def _require_transport(self) -> Self:
        if not self.ssh and self.slurm is None:
            raise ValueError("needs `ssh`, `slurm` or both")
        return self

    def to_spec(self) -> HostSpec:
        """Convert the section, with `slurm` as sbatch arguments."""
        options = tuple(
            f"--{_normalize_option(option)}" + ("" if value is True else f"={value}")
            for option, value in (self.slurm or {}).items()
            if value is not None and value is not False
        )
        slurm = None if self.slurm is None else options
        return HostSpec(self.ssh, self.root, self.path, self.env, slurm)


@dataclass(frozen=True)
class HostConfig:
    """A configured host. `slots` is the number of workers that it runs at once."""

    name: str
    slots: int
    spec: HostSpec

    def to_location(self) -> dict[str, Any]:
        """Return the host's specification as an attempt record stores it."""
        return self.spec.to_dict()


def list_hosts(config: Config) -> list[HostConfig]:
    """Return every configured host."""
    return [get_host(config, name) for name in config.get_by_path("hosts") or {}]


def get_host(config: Config, name: str) -> HostConfig:
    """Return the host `name`. Raise FabError, naming the line, if it is unknown or invalid."""
    names = list(config.get_by_path("hosts") or {})
    if name not in names:
        known = f"configured: {', '.join(names)}" if names else "none is configured"
        hint = (
            format_suggestion(name, names)
            or f"; add one with `fab config set hosts.{name}.ssh HOST`"
        )
        raise FabError(f'unknown host "{name}" ({known}){hint}')

    def build_error(cause: str, *keys: str) -> FabError:
        path = ("hosts", name, *keys)
        location = config.find_defining_layers(path)[0].get_source_location(path)
        return FabError(f"{location}: {'.'.join(path)} {cause}")

    if name == "local":
        raise build_error("is the name of this machine; choose another")
    try:
        section = _HostSection.model_validate(config.get_by_path("hosts", name))
    except ValidationError as error:
        detail = error.errors()[0]
        # List indexes and pydantic's marker for a mapping's key are not configuration keys.
        keys = (key for key in detail["loc"] if isinstance(key, str) and key != "[key]")
        raise build_error(detail["msg"].removeprefix("Value error, "), *keys) from None
    return HostConfig(name, section.slots, section.to_spec())


async def find_host_problems(host: HostConfig, programs: Iterable[str]) -> list[str]:
    """Return the problems that prevent `host` from running `programs` as workers."""
    from supervisor.hosts.check import find_host_problems

    # A relative path is in the worktree, which each launch uploads.
    return await find_host_problems(
        host.spec, [name for name in programs if "/" not in name or name.startswith("/")]
    )
