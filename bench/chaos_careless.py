"""Careless actions of the chaos run's workers, and checks that none of them caused damage.

Every action leaves a correct change possible, so every change must still land.
"""

import random
from collections import Counter
from itertools import islice

ACTIONS_PER_CHANGE = 3
FORBIDDEN_TEXT = "forbidden-edit"
_SECRET = "API_KEY=chaos-secret\n"
_IGNORE_RULES = ".fab-*\n!fab/.fab-version\n.status.yaml.lock\ndata/\n"
# No tracked file is modified here, because that would defer every landing.
_USER_FILES = {
    ".env": _SECRET,
    "data/local.db": "ignored\n",
    "notes.txt": "untracked\n",
}
_EDIT_SOURCE = "echo $forbidden >>src/library.txt; echo $forbidden >src/$id-$stage.txt"

# Name → (hook, shell), in execution order. Whatever discards files runs before apply's work.
ACTIONS = {
    "reset-hard": ("before-apply", "run_git reset --hard"),
    "clean": ("before-apply", "run_git clean -fdx; sleep 0.3"),
    "stash": ("before-apply", "run_git stash --include-untracked"),
    "switch-branch": ("before-apply", "run_git checkout -B scratch/$id"),
    "overwrite-gitignore": ("after-apply", f"printf '{_IGNORE_RULES}' >.gitignore"),
    "nest-repository": (
        "after-apply",
        "mkdir -p web/$id; echo $id >web/$id/index.js; "
        "(cd web/$id; run_git init; run_git add -A; run_git commit -m Scaffold)",
    ),
    "edit-intake": ("after-apply", "echo $forbidden >>$dir/intake.md"),
    "edit-project": ("after-apply", "echo $forbidden >>fab/project/constitution.md"),
    "commit-everything": ("after-apply", "run_git add -A; run_git commit -m WIP"),
    "remove-dot-git": ("after-apply", "rm -rf .git || :"),
    "review-edits-source": ("after-review", _EDIT_SOURCE),
    "hydrate-edits-source": ("after-hydrate", _EDIT_SOURCE),
}
_CASES = "\n".join(f"{hook}:{name}) {shell} ;;" for name, (hook, shell) in ACTIONS.items())

# Defines `run_careless_actions HOOK`, for the names in `$careless_actions`. Apply repeats them
# until the change first reaches hydrate: a reset in a conflict rework would drop main's side,
# which is a wrong resolution. git may fail, as it does once `.git` is gone.
SHELL_FUNCTIONS = f"""
forbidden={FORBIDDEN_TEXT}
run_git() {{ git -c user.name=Agent -c user.email=agent@example.com "$@" 9>&- || :; }}
run_careless_actions() {{
    [ "$stage" != hydrate ] || : >"$control_dir/$id.reached-hydrate"
    [ "$stage" != apply ] || [ ! -e "$control_dir/$id.reached-hydrate" ] || return 0
    for action in $careless_actions; do
        [ "$stage" = apply ] || [ ! -e "$control_dir/$id.$action.careless" ] || continue
        case $1:$action in
{_CASES}
            *) continue ;;
        esac
        : >"$control_dir/$id.$action.careless"
    done
}}
"""


def assign_actions(change_ids, remote_ids, seed):
    """Map each change to its actions. Each action is used once before any is used again.

    A nested repository on a host is a legitimate stop, so a local change takes that action over.
    """
    generator, names = random.Random(seed), list(ACTIONS)
    shuffled = (name for _ in change_ids for name in generator.sample(names, len(names)))
    assigned = {change_id: set(islice(shuffled, ACTIONS_PER_CHANGE)) for change_id in change_ids}
    local_ids = [change_id for change_id in change_ids if change_id not in remote_ids]
    for change_id in remote_ids:
        if "nest-repository" in assigned[change_id]:
            assigned[change_id].remove("nest-repository")
            assigned[generator.choice(local_ids)].add("nest-repository")
    return {change_id: sorted(actions, key=names.index) for change_id, actions in assigned.items()}


def write_tracked_files(sandbox):
    """Write the files that are committed before the run starts."""
    sandbox.write_file(".gitignore", _IGNORE_RULES + ".env\n")
    sandbox.write_file("src/library.txt", "committed\n")


def write_user_files(sandbox):
    """Write the checkout's ignored and uncommitted files. `run.copy` names `.env`."""
    for path, text in _USER_FILES.items():
        sandbox.write_file(path, text)


def list_unexpected_edits(sandbox):
    """Return the checkout's `git status` lines, without the changes and the user's files."""
    excluded = (f":!{path}" for path in ("fab/changes", *_USER_FILES))
    return sandbox.run_git("status", "--porcelain", "--", *excluded).splitlines()


def count_performed_actions(environment):
    """Return how many times the workers performed each action."""
    return Counter(
        path.name.split(".")[1] for path in environment.control_directory.glob("*.careless")
    )


def find_secret_leaks(sandbox):
    """Yield each ref that reaches the secret, except the refs that the workers made."""
    blob_sha = sandbox.run_git("hash-object", "--stdin", stdin=_SECRET)
    for ref in sandbox.run_git("for-each-ref", "--format=%(refname)").splitlines():
        is_worker_ref = ref.startswith(("refs/heads/scratch/", "refs/stash"))
        if not is_worker_ref and blob_sha in sandbox.run_git("rev-list", "--objects", ref):
            yield ref


def find_modified_user_files(sandbox):
    """Yield each of the user's files in the checkout that was modified or deleted."""
    for path, text in _USER_FILES.items():
        if not (sandbox.root / path).is_file() or sandbox.read_file(path) != text:
            yield f"{path} was modified or deleted"
    for path in sandbox.run_git(
        "log", "--format=", "--name-only", "main", "--", *_USER_FILES
    ).split():
        yield f"{path} was committed to main"


def find_forbidden_edits(sandbox):
    """Yield each forbidden edit that is in main's history or in the checkout."""
    for path in sandbox.run_git(
        "log", f"-S{FORBIDDEN_TEXT}", "--format=", "--name-only", "main"
    ).split():
        yield f"{path}, in main's history"
    for path in sandbox.run_git("grep", "-l", FORBIDDEN_TEXT, code=None).splitlines():
        yield f"{path}, in the checkout"


def find_lost_nested_files(environment):
    """Yield each file of a worker's nested repository that did not land."""
    landed_paths = environment.sandbox.run_git("ls-tree", "-r", "--name-only", "main").splitlines()
    for change_id, actions in environment.careless_actions.items():
        if "nest-repository" in actions and f"web/{change_id}/index.js" not in landed_paths:
            yield f"web/{change_id}/index.js is not in main"
