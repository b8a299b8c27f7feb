"""Deployment of the kit's skills to the directories that agents search.

fab overwrites or deletes only the skills that a directory's manifest lists as its own.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from fab.formats import Formats, find_engine
from fab.kit_files import get_kit_dir
from fab.project import Project
from fab.workspace.file_transaction import FileTransaction
from fab.workspace.skill_manifest import GENERATED_MARKER, Manifest, parse_manifest, render_manifest
from supervisor.errors import FabError
from supervisor.storage import files


@dataclass(frozen=True)
class SkillTarget:
    """A skill directory. If `cli` is set, it is used only when that program is installed."""

    label: str
    directory: str
    cli: str | None = None
    is_flat: bool = False

    def get_skill_path(self, name: str) -> str:
        """Return the path of the skill `name`, relative to the directory."""
        return f"{name}.md" if self.is_flat else f"{name}/SKILL.md"


CLAUDE_TARGET = SkillTarget("Claude Code", ".claude/skills", "claude")
SKILL_TARGETS = (
    SkillTarget("Agents dir", ".agents/skills"),
    CLAUDE_TARGET,
    SkillTarget("OpenCode", ".opencode/commands", "opencode", is_flat=True),
)


def list_active_targets() -> list[SkillTarget]:
    """Return the targets whose CLI is installed. FAB_AGENTS, if set, lists those CLIs."""
    agent_names = os.environ.get("FAB_AGENTS")

    def is_installed(cli: str) -> bool:
        if agent_names is None:
            return shutil.which(cli) is not None
        return cli in agent_names.lower().replace(",", " ").split()

    return [target for target in SKILL_TARGETS if target.cli is None or is_installed(target.cli)]


def select_kit_dir(project: Project) -> Path:
    """Return the kit to deploy. For a pin newer than fab knows, it is that release's own kit."""
    if os.environ.get("FAB_KIT_PATH"):
        return get_kit_dir()
    engine = find_engine(project, "deploy the skills")
    if engine and not (engine.parent / "kit").is_dir():
        raise FabError(f"cannot deploy the skills: {engine.parent} has no kit; reinstall fab-kit")
    return engine.parent / "kit" if engine else get_kit_dir()


def read_skills(kit: Path) -> dict[str, str]:
    """Return the text of every skill and partial in `kit`, by name."""
    skills = {path.stem: files.read_text(path) for path in sorted(kit.glob("skills/*.md"))}
    if not skills:
        raise FabError(
            f"{kit} has no skills/*.md, so it is not a kit; correct or unset FAB_KIT_PATH"
        )
    return skills


def deploy_skills(
    transaction: FileTransaction,
    skills: Mapping[str, str],
    targets: list[SkillTarget],
    formats: Formats,
    *,
    replace_skills: bool = False,
) -> Iterator[str]:
    """Schedule the files of every target, and yield lines that report the changes.

    The skills that fab-kit deployed are kept, unless `replace_skills` is set and `skills` has them.
    """
    deployed_targets: dict[tuple[Path, bool], SkillTarget] = {}
    for target in targets:
        target_directory = transaction.root / target.directory
        real_path = Path(os.path.realpath(target_directory))
        first_target = deployed_targets.setdefault((real_path, target.is_flat), target)
        if first_target is not target:
            yield (
                f"{target.label}: {target.directory} is the same directory as "
                f"{first_target.directory}"
            )
            continue
        # One target may be a link to another that does not exist yet.
        is_target = any(real_path == transaction.root / other.directory for other in targets)
        directory = real_path if is_target else target_directory
        yield from _deploy_to_target(
            transaction, skills, target, directory, formats, replace_skills
        )


def has_outdated_skills(root: Path, kit: Path) -> bool:
    """Return True if a skill that fab deployed under `root` is missing or differs from `kit`'s."""
    transaction = FileTransaction(root)
    for target in list_active_targets():
        directory = root / target.directory
        manifest = parse_manifest(transaction.read_file(directory / ".gitignore") or "")
        for name in manifest.own_names:
            deployed_text = transaction.read_file(directory / target.get_skill_path(name))
            if deployed_text != transaction.read_file(kit / f"skills/{name}.md"):
                return True
    return False


def _deploy_to_target(
    transaction: FileTransaction,
    skills: Mapping[str, str],
    target: SkillTarget,
    target_directory: Path,
    formats: Formats,
    replace_skills: bool,
) -> Iterator[str]:
    manifest = parse_manifest(transaction.read_file(target_directory / ".gitignore") or "")
    owned_names = set(manifest.own_names)
    # fab-kit deployed without a manifest up to 2.23.0, and always included this partial.
    has_preamble = (target_directory / target.get_skill_path("_preamble")).exists()
    if not (owned_names or manifest.foreign_names) and has_preamble:
        owned_names = set(skills)
    if replace_skills:
        owned_names |= skills.keys() & manifest.foreign_names
    foreign_names = [
        name
        for name in manifest.foreign_names
        if name not in owned_names and (target_directory / target.get_skill_path(name)).exists()
    ]
    actions = {}
    for name, text in skills.items():
        if name in foreign_names:
            continue
        path = target_directory / target.get_skill_path(name)
        old_text, link = transaction.read_file(path), _find_symlink(path, target_directory)
        if name not in owned_names and (link or old_text not in (None, text)):
            yield (
                f"Kept your own {target.directory}/{target.get_skill_path(name)}; "
                "remove it to get fab's"
            )
        elif link and old_text != text:
            raise FabError(f"{link} is a symlink, and fab keeps a copy there; remove the link")
        else:
            actions[name] = (
                "unchanged" if old_text == text else "created" if old_text is None else "updated"
            )
    has_ignore_file = manifest.has_ignore_file
    if formats.skill_ignore_file and target.cli is None:
        names = (*foreign_names, *actions)
        has_ignore_file = _deploy_ignore_file(transaction, target_directory, names, formats)
    # The manifest precedes the skills, or a sync that was killed would look like fab-kit's.
    manifest = Manifest(list(actions), foreign_names, manifest.user_lines, has_ignore_file)
    transaction.write_file(
        target_directory / ".gitignore", render_manifest(manifest, is_flat=target.is_flat)
    )
    for name in actions:
        transaction.write_file(target_directory / target.get_skill_path(name), skills[name])
    action_counts = Counter(actions.values())
    for name in sorted(owned_names - skills.keys()):
        if not _find_symlink(target_directory / target.get_skill_path(name), target_directory):
            transaction.delete_file(target_directory / target.get_skill_path(name))
            action_counts["removed"] += 1
    counts = ", ".join(f"{count} {action}" for action, count in sorted(action_counts.items()))
    yield f"{target.label}: {len(actions)} skills in {target.directory} ({counts})"
    if foreign_names:
        yield f"Kept the {len(foreign_names)} skills that fab-kit deployed in {target.directory}"


def _find_symlink(path: Path, target_directory: Path) -> Path | None:
    return next(
        (
            candidate
            for candidate in (path, path.parent)
            if candidate != target_directory and candidate.is_symlink()
        ),
        None,
    )


def _deploy_ignore_file(
    transaction: FileTransaction, directory: Path, names: Iterable[str], formats: Formats
) -> bool:
    """Schedule the `.ignore` file that exposes the skills. Return False if the user has one."""
    old_text = transaction.read_file(directory / ".ignore")
    if old_text is not None and not old_text.startswith(GENERATED_MARKER):
        return False
    lines = [f"{GENERATED_MARKER}: shows the skills to agents that honour .gitignore.", "!*", "!*/"]
    if formats.skill_ignore_file == "without-partials":
        lines += [f"/{name}/" for name in sorted(names) if name.startswith("_")]
    # fab-kit's file differs in its comments.
    if _list_rules(old_text or "") != set(lines[1:]):
        transaction.write_file(directory / ".ignore", "".join(f"{line}\n" for line in lines))
    return True


def _list_rules(text: str) -> set[str]:
    return {line for line in text.splitlines() if line and not line.startswith("#")}
