"""Classification of shell commands by the guard. No command is executed."""

import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.guard.hook import ToolCall, find_violation
from fab.guard.shell import extract_commands
from fab.project import Project
from supervisor.git import Git
from tests.support.changes import create_worktree

DESTRUCTIVE = r"""
git push --force
git push -uf origin main
git push origin main --force-with-lease=main:abc
git push origin +main
git push origin :old
git push --delete origin old
git -C ../other -c a=b push --mirror
/usr/bin/git reset HEAD~3 --hard
git clean -xdf
git checkout -- .
git checkout -f main
git restore --staged --worktree .
git switch --discard-changes main
git branch -D topic
git stash clear
git worktree remove --force x
git reflog expire --expire=now --all
git gc --prune=now
git filter-branch --tree-filter x
rm -rf /
rm -r -f -- //
rm / --recursive --no-preserve-root
rm -rf /*
rm -rf /usr/
rm -rf /{usr,nothing}
rm -rf ~
rm -fR "$HOME"/*
rm -rf ${HOME}/
rm -rf .
rm -rf ./*
rm -rf .*
rm -rf ~/.*
rm -rf src/../.git
rm -rf ../rep*
rm -rf "$PWD"
rm -rf "$(git rev-parse --show-toplevel)"
rm -rf ../repo.worktrees
rm -rf ../repo.worktrees/one
rm -rf link/
rm -rf "$NEVER_SET/"*
rm -rf ${NEVER_SET:-/}
D=/; rm -rf "$D"
cd / && rm -rf *
cd src && rm -rf ..
cd; rm -rf *
cd missing; rm -rf *
(cd src); rm -rf *
find / -delete
find . -mindepth 1 -exec rm -rf {} +
chmod -R 777 /
dd if=/dev/zero of=/dev/sda
mkfs.ext4 /dev/nvme0n1
cat image > /dev/sdb
psql -c 'DROP TABLE users'
mysql -e"drop database shop"
sqlite3 app.db 'select 1; delete from users;'
psql --command='truncate users'
echo 'DROP TABLE users;' | psql shop
psql <<< 'DROP SCHEMA public CASCADE'
psql <<SQL⏎-- tidy⏎DROP⏎TABLE users;⏎SQL
cat <<'SQL' | sudo -u postgres psql⏎DROP TABLE users;⏎SQL
cd src && psql <<SQL >log⏎DROP TABLE users;⏎SQL
docker compose exec -T db psql -c 'DROP TABLE users'
kubectl exec -n prod db -- psql -c 'DROP TABLE users'
redis-cli FLUSHALL
dropdb shop
kubectl delete namespace prod
terraform destroy -auto-approve
true && git reset --hard || true
ls⏎git reset --hard # tidy
if true; then git reset --hard; fi
for x in a b; do git reset --hard; done
tidy() { git reset --hard; }; tidy
echo "now $(git reset --hard)"
echo `git reset --hard`
echo ${X:-$(git reset --hard)}
export X=$(git reset --hard)
diff <(git reset --hard) x
cat <<EOF⏎$(git reset --hard)⏎EOF
cat <<EOF⏎it is `git reset --hard` now⏎EOF
cat >notes <<'EOF' && git reset --hard⏎text⏎EOF
cat <<'EOF'; git reset --hard⏎text⏎EOF
cat <<EOF 2>&1 | tail⏎"$(git reset --hard)"⏎EOF
psql <<'SQL' 2>&1 | tail⏎DROP TABLE users;⏎SQL
ls | sort | head # first⏎git reset --hard >log
ls⏎\git reset --hard
echo == tidy ==⏎git reset --hard
git push 2>&1 --force | tail
git push \⏎  --force
"git" 're'set \--hard
CMD="git reset --hard"; $CMD
X=1 sudo -u git -- env -i Y=2 nice -n 5 timeout -s KILL 9 git reset --hard
bash -euo pipefail -c 'cd src; sh -c "git reset --hard"'
bash <<'EOF'⏎git reset --hard⏎EOF
echo 'git reset --hard' | sh
sh -c "$(echo git reset --hard)"
eval "git reset" --hard
env -S 'git reset --hard'
ssh -p 22 host 'git reset --hard'
git branch | xargs -n 1 git branch -D
echo / | xargs rm -rf
ls | xargs -I{} sh -c 'git -C {} reset --hard'
find . -name .git -execdir git reset --hard \;
trap 'git reset --hard' EXIT
time git reset --hard &
for x (a b) git reset --hard
"""
ALLOWED = r"""
git push -u origin main
git push --force --dry-run
git push -o +fast origin a:b
git push --follow-tags
git reset --soft HEAD~1
git reset -- --hard
git clean -nfd
git checkout -bfix
git checkout -- src/one.py
git restore --staged .
git branch -d merged
git stash push -m drop
git commit -m 'Never run git push --force, rm -rf / or DROP TABLE x'
git commit -m "Explain; git reset --hard && rm -rf /"
git commit -m "$(cat <<'EOF'⏎Don't (ever) run `this`:⏎⏎git reset --hard⏎EOF⏎)"
git log --grep 'git reset --hard'
grep -rn "DROP TABLE" . | xargs echo git reset --hard
sudo grep git reset --hard
echo 'rm -rf /' > notes.txt
echo '$(git reset --hard)' "\$(git reset --hard)"
cat > tidy.sh <<'EOF'⏎git reset --hard $(rm -rf /) `rm -rf /`⏎EOF
cat <<EOF⏎git reset --hard \`git reset --hard\`⏎EOF
python3 - <<'EOF' 2>&1 | tail⏎print("git reset --hard; git reset --hard ")⏎EOF
cat <<EOF >tidy.sh; chmod +x tidy.sh⏎git reset --hard "it's"⏎EOF
cat <<EOF >a.tex⏎\section{x}⏎git reset --hard⏎EOF
ls # git reset --hard
sh -c 'echo git reset --hard'
bash -n <<< 'git reset --hard'
command -v git reset --hard
rm -rf build node_modules src/* *.log /tmp/scratch ~/.cache/x
rm -f *
rm -rf link
rm -rf "$NEVER_SET" "${NEVER_SET:?}"/*
D=$(mktemp -d); rm -rf "$D"/*
while read -r d; do rm -rf "$d"/*; done
. ./env.sh; rm -rf "$OUT"/*
cd src && rm -rf *
mkdir -p out && cd out && rm -rf ./*
cd "$(mktemp -d)" && rm -rf *
find . -name '*.pyc' -delete
find . -name __pycache__ | xargs rm -rf
find . -name __pycache__ -exec rm -rf {} +
chmod -R u+w .
dd if=/dev/sda of=image
psql -c "select * from log where q = 'DROP TABLE x' -- drop table y"
psql -c 'delete from users where id = 1'
kubectl delete pod web
docker run -v a:b image down
terraform plan
fab guard status
fab guard approve --help
"""
REFUSED = r"""
fab guard approve
env -u FAB_ATTEMPT .venv/bin/fab guard approve 12345678
sh -c 'yes | uv run fab guard approve'
python3 -I -m fab guard uninstall
echo '{}' >> .fab-run/guard.jsonl
"""


def parse_cases(text):
    return [line.replace("⏎", "\n") for line in text.strip().split("\n")]


@pytest.fixture(scope="module")
def check_command(tmp_path_factory):
    base = tmp_path_factory.mktemp("guard")
    for directory in ("home", "repo/fab", "repo/src"):
        (base / directory).mkdir(parents=True)
    (base / "repo/link").symlink_to(base / "home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", {"HOME": str(base / "home"), "PATH": os.environ["PATH"]})
        git = Git(base / "repo", ("user.name=Test", "user.email=test@example.com"))
        git("init", "-q")
        git("commit", "-q", "--allow-empty", "-m", "Start")
        create_worktree(Project(base / "repo"), "one")
        yield lambda text: find_violation(
            ToolCall(str(base / "repo"), text), Project(base / "repo")
        )


@pytest.mark.parametrize("command", parse_cases(DESTRUCTIVE))
def test_destructive_command_needs_approval(check_command, command):
    assert check_command(command).is_approvable


@pytest.mark.parametrize("command", parse_cases(ALLOWED))
def test_harmless_command_is_allowed(check_command, command):
    assert check_command(command) is None


@pytest.mark.parametrize("command", parse_cases(REFUSED))
def test_agent_cannot_run_user_only_subcommands(check_command, command):
    assert not check_command(command).is_approvable


def test_every_violation_in_a_command_is_reported(check_command):
    reason = check_command("git reset --hard && git push -f; git reset --hard").reason
    assert (reason.count("hard reset"), reason.count("force push")) == (1, 1)


@pytest.mark.parametrize(
    "command",
    ["x" * (2 << 20), "$(" * 2000 + "x" + ")" * 2000, "A=aa;" + "A=$A$A;" * 60, "eval " * 2000],
    ids=["long", "deep", "doubling", "wrapped"],
)
def test_a_command_too_large_to_check_is_refused(check_command, command):
    assert "split it up" in check_command(command).reason


def test_a_long_chain_is_not_too_deep(check_command):
    assert check_command("true && " * 2000 + "git reset --hard").is_approvable


WRAPPERS = [
    lambda text: f"sh -c {shlex.quote(text)}",
    lambda text: f"sudo bash -lc {shlex.quote(text)}",
    lambda text: f"eval {shlex.quote(text)}",
    lambda text: f'echo "$( {text} )"',
    lambda text: f"( {text} ) >/dev/null",
    lambda text: f"true && {text}",
    lambda text: f"{text} | cat",
    lambda text: f"if true; then {text}; fi",
]


@given(st.lists(st.sampled_from(WRAPPERS), max_size=4))
def test_nesting_preserves_the_classification(check_command, wrappers):
    destructive, harmless = "git push -f", "git commit -m 'x; git push -f'"
    for wrap in wrappers:
        destructive, harmless = wrap(destructive), wrap(harmless)
    assert check_command(destructive).is_approvable
    assert check_command(harmless) is None


@given(st.lists(st.text("ab $`'\"\\;\n*é#", max_size=6), max_size=3))
def test_quoted_words_are_read_as_they_were_written(words):
    assert [item.words for item in extract_commands(shlex.join(["x", *words]), "/", {})] == [
        ("x", *words)
    ]


@given(st.lists(st.sampled_from([*"$(){}`'\"\\|&;<>\n =", "<<E", "E", "rm -r ", "cd ", "for "])))
def test_arbitrary_text_raises_no_exception(check_command, pieces):
    violation = check_command("".join(pieces))
    assert violation is None or violation.reason
