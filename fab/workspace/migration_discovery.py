"""Selection of the kit's migrations that apply to a project, from their file names."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from fab.formats import Version, parse_version


class Migration(NamedTuple):
    """A migration to `to_version` from any earlier version that is at least `from_version`."""

    from_version: Version
    to_version: Version
    file: str


@dataclass(frozen=True)
class MigrationPlan:
    """The migrations to apply, with messages about version gaps and overlapping ranges."""

    applicable: list[Migration]
    gap_skips: list[str]
    overlaps: list[str]


def list_migrations(kit: Path) -> list[Migration]:
    """Return the migrations of `kit`: the files named `FROM-to-TO.md`."""
    migrations = []
    for path in kit.glob("migrations/*.md"):
        start, end = map(parse_version, path.stem.partition("-to-")[::2])
        if start and end:
            migrations.append(Migration(start, end, path.name))
    return migrations


def plan_migrations(version: Version, migrations: Iterable[Migration]) -> MigrationPlan:
    """Plan the `migrations` of a project at `version`. None applies if any ranges overlap."""
    ordered = sorted(migrations)
    overlaps = [
        f"{first.file} and {second.file}"
        for first, second in combinations(ordered, 2)
        if second.from_version < first.to_version
    ]
    applicable, skips = [], []
    for migration in [] if overlaps else ordered:
        if version < migration.to_version:
            if version < migration.from_version:
                skips.append(
                    f"No migration needed for {version} -> {migration.from_version}, skipping."
                )
            applicable.append(migration)
            version = migration.to_version
    return MigrationPlan(applicable, skips, overlaps)
