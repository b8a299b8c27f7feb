"""The tree that a worker gets on its host, and what remains on both machines afterwards."""

import os
import shlex
import shutil
from dataclasses import replace

import pytest

from supervisor.errors import FabError
from supervisor.hosts.collector import NOT_APPLIED_EXIT_CODE
from supervisor.state import DispatchState
from tests.support.sshd import wait_until_host_clean

LATEST_GIT_DIRECTORY = os.environ.get("FAB_TEST_GIT")


async def test_working_tree_is_uploaded_without_changing_index_or_branch(ssh_backend):
    sandbox = ssh_backend.sandbox
    first = sandbox.run_git("rev-parse", "HEAD")
    for name in "committed", "deleted":
        sandbox.write_file(name, "old\n")
    sandbox.commit_all()
    sandbox.write_file("staged", "new\n")
    sandbox.run_git("add", "staged")
    for name in "committed", "untracked", ".fab-ignored", ".fab-dispatch/ab12/review-result.yaml":
        sandbox.write_file(name, "new\n")
    (sandbox.root / "deleted").unlink()
    before = sandbox.run_git("rev-parse", "HEAD"), (sandbox.root / ".git/index").read_bytes()

    observation = await ssh_backend.run_worker(
        f"""git diff --name-only {first}; cat committed .fab-dispatch/ab12/review-result.yaml
        [ ! -e .fab-ignored ] && echo made >made && echo junk >.fab-junk && git add -A &&
        git -c user.name=W -c user.email=w@example.com commit -qm Work && write_success"""
    )
    assert observation.state is DispatchState.DONE
    assert ssh_backend.log_text.split() == ["committed", "staged", "untracked", "new", "new"]
    assert sandbox.read_file("made") == "made\n"
    assert not (sandbox.root / ".fab-junk").exists()
    assert (
        sandbox.run_git("rev-parse", "HEAD"),
        (sandbox.root / ".git/index").read_bytes(),
    ) == before
    assert not sandbox.run_git("for-each-ref", "refs/fab")
    wait_until_host_clean(ssh_backend.host.root)


async def test_ignored_source_files_are_downloaded_without_build_directories(ssh_backend):
    sandbox = ssh_backend.sandbox
    sandbox.write_file(".gitignore", ".*/\nlib/\nbuild/\nnode_modules/\nenv/\n*.local.json\n")
    sandbox.write_file("src/main.py", "")
    sandbox.commit_all()
    sandbox.write_file("user.local.json", "local\n")
    sources = ["src/lib/util.py", "src/build/ä b.py", 'src/lib/"quoted".py']
    outputs = ["build/a.js", "node_modules/a/a.js", "env/pyvenv.cfg", "env/a.py", ".idea/a.json"]
    observation = await ssh_backend.run_worker(
        f"""for path in {shlex.join([*sources, *outputs])}; do
            mkdir -p "./${{path%/*}}/"; echo remote >"$path"
        done; echo remote >user.local.json; write_success"""
    )
    assert observation.state is DispatchState.DONE, ssh_backend.log_text
    assert [path for path in (*sources, *outputs) if (sandbox.root / path).exists()] == sources
    assert "directory build/ is" in ssh_backend.log_text
    assert "git ignores user.local.json" in ssh_backend.log_text
    assert sandbox.read_file("user.local.json") == "local\n"
    ref = sandbox.run_git("for-each-ref", "--format=%(refname)", "refs/fab")
    assert sandbox.run_git("show", f"{ref}:user.local.json") == "remote"

    await ssh_backend.run_worker("[ -e user.local.json ] || echo more >>src/lib/util.py")
    assert sandbox.read_file("src/lib/util.py") == "remote\nmore\n"


async def test_history_is_sent_once(ssh_backend):
    ssh_backend.sandbox.write_file("large", os.urandom(300_000))
    ssh_backend.sandbox.commit_all()
    await ssh_backend.run_worker("true")
    sent = ssh_backend.host.proxy.transferred_bytes
    ssh_backend.sandbox.write_file("small", "more\n")
    ssh_backend.sandbox.commit_all()
    assert (await ssh_backend.run_worker("git fsck && git log --oneline | wc -l")).exit_code == 0
    assert ssh_backend.log_text.split()[-1] == "3"
    assert sent > 300_000 > 3 * (ssh_backend.host.proxy.transferred_bytes - sent)


@pytest.mark.parametrize("shape", ["unborn", "shallow", "worktree", "subdirectory", "sha256"])
async def test_every_repository_layout_is_transferred(ssh_backend, shape):
    sandbox, other = ssh_backend.sandbox, ssh_backend.sandbox.base / "other one"
    sandbox.commit_all()
    setup = {
        "unborn": 'git init -q "$1"',
        "shallow": 'git clone -q --depth 1 "file://$PWD" "$1"',
        "worktree": 'git worktree add -q --detach "$1"',
        "subdirectory": 'git clone -q . "$1" && mkdir "$1/sub"',
        "sha256": 'git init -q --object-format=sha256 "$1"',
    }[shape]
    sandbox.run("sh", "-c", setup, "sh", other)
    sandbox.root = other / "sub" if shape == "subdirectory" else other
    sandbox.write_file("given", "text\n")
    observation = await ssh_backend.run_worker("git log --all && cp given made && write_success")
    assert observation.state is DispatchState.DONE, ssh_backend.log_text
    assert sandbox.read_file("made") == "text\n"


async def test_only_named_variables_are_forwarded(ssh_backend, monkeypatch):
    monkeypatch.setenv("KEPT_HERE", "secret one")
    monkeypatch.setenv("PASSED", "it's $(two)\nlines")
    ssh_backend.host_spec = replace(
        ssh_backend.host_spec,
        root="~/a b'c",
        path=("~/my tools",),
        forwarded_variables=("PASSED", "UNSET"),
    )
    (ssh_backend.host.home / ".profile").write_text("echo Welcome; printf 'no newline'\n")
    record = await ssh_backend.launch_blocked_worker(
        'printf "%s|" "$KEPT_HERE" "$PASSED" "${PATH%%:*}" "$PWD"; wait_barrier'
    )
    await ssh_backend.kill_worker()
    unforwarded, forwarded, path, directory, _ = ssh_backend.log_text.split("|")
    assert (unforwarded, forwarded, path) == (
        "",
        "it's $(two)\nlines",
        f"{ssh_backend.host.home}/my tools",
    )
    assert directory == record.location.directory.replace("~", str(ssh_backend.host.home))
    assert "two" not in ssh_backend.dispatch.record_path.read_text()
    assert (ssh_backend.host.home / "a b'c").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("final_command", ["exit", "sleep 600"])
async def test_conflicting_edits_fail_attempt_and_both_versions_are_kept(
    ssh_backend, final_command
):
    record = await ssh_backend.launch_blocked_worker(
        f"wait_barrier; echo worker | cat >both; echo fine >other; write_success; {final_command}"
    )
    ssh_backend.sandbox.write_file("both", "user\n")
    ssh_backend.release_worker()
    observation = await ssh_backend.wait_for_worker(grace_s=0)
    assert (observation.state, observation.exit_code) == (
        DispatchState.FAILED,
        NOT_APPLIED_EXIT_CODE,
    )
    assert (ssh_backend.sandbox.read_file("both"), ssh_backend.sandbox.read_file("other")) == (
        "user\n",
        "fine\n",
    )
    assert (
        "edits to both conflict" in ssh_backend.log_text
        and "both conflict" in observation.liveness_report.detail
    )
    assert (
        "+worker" in ssh_backend.sandbox.run("sh", "-c", ssh_backend.log_text.split("`")[1]).stdout
    )
    assert not ssh_backend.list_processes(record)


async def test_untransferable_edits_stay_on_host_and_log_names_directory(ssh_backend):
    observation = await ssh_backend.run_worker(
        "git init -q inner && echo work >inner/file && write_success"
    )
    assert (observation.state, observation.exit_code) == (
        DispatchState.FAILED,
        NOT_APPLIED_EXIT_CODE,
    )
    assert (
        ssh_backend.host.home / ssh_backend.log_text.split("~/")[-1].strip() / "inner/file"
    ).exists()


async def test_truncated_log_is_downloaded_again(ssh_backend):
    await ssh_backend.launch_blocked_worker(
        "echo a long line; wait_barrier; "
        f": >{ssh_backend.host.root}/attempts/$FAB_ATTEMPT/run.log; echo x"
    )
    await ssh_backend.refresh_observation()
    ssh_backend.release_worker()
    await ssh_backend.wait_for_worker()
    assert ssh_backend.log_text == "x\n"


async def test_a_host_without_git_or_a_tree_without_it_is_refused_with_nothing_left(ssh_backend):
    (ssh_backend.host.bin / "git").unlink()
    with pytest.raises(FabError, match="box is not ready: `git` is not on PATH"):
        await ssh_backend.launch_worker("true")
    ssh_backend.host.write_script("git", "false")
    ssh_backend.sandbox.run("rm", "-rf", ".git")
    with pytest.raises(FabError, match="run `git init`"):
        await ssh_backend.launch_worker("true")
    assert ssh_backend.observation is None


@pytest.mark.parametrize("command", ["git clean -qfdx", "git stash -qa"])
async def test_result_survives_removal_of_ignored_files(ssh_backend, command):
    identity = "export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.com"
    observation = await ssh_backend.run_worker(
        f"{identity}; write_success; {command} && echo >cleaned"
    )
    assert observation.state is DispatchState.DONE
    assert ssh_backend.sandbox.read_file("cleaned") == "\n"


async def test_git_configuration_of_the_host_does_not_alter_the_transfer(ssh_backend):
    home = ssh_backend.host.home
    (home / "ignore").write_text("*.txt\n")
    (home / "hooks").mkdir()
    (home / "hooks/reference-transaction").write_text("#!/bin/sh\nexit 1\n")
    (home / "hooks/reference-transaction").chmod(0o755)
    (home / ".gitconfig").write_text(
        "[core]\nautocrlf = true\nignoreStat = true\nexcludesFile = ~/ignore\nhooksPath = ~/hooks\n"
    )
    ssh_backend.sandbox.write_file("edited", "a\n")
    await ssh_backend.run_worker("wc -c <edited; echo b >>edited; echo new >new.txt; write_success")
    assert ssh_backend.log_text.strip() == "2"
    assert list(map(ssh_backend.sandbox.read_file, ("edited", "new.txt"))) == ["a\nb\n", "new\n"]


@pytest.mark.latest_git
async def test_tree_has_history_on_a_host_that_defaults_to_reftable(ssh_backend):
    host, sandbox = ssh_backend.host, ssh_backend.sandbox
    host.write_script("git", f'exec {LATEST_GIT_DIRECTORY}/git "$@"')
    (host.home / ".gitconfig").write_text("[init]\ndefaultRefFormat = reftable\n")
    head = sandbox.run_git("rev-parse", "HEAD").split()
    await ssh_backend.run_worker("git rev-parse HEAD; write_success")
    assert ssh_backend.log_text.split() == head

    # A repository that is already on the host may use reftable.
    wait_until_host_clean(host.root)
    [git_directory] = host.root.glob("*/.git")
    shutil.rmtree(git_directory)
    sandbox.run(host.bin / "git", "init", "--ref-format=reftable", git_directory.parent)
    await ssh_backend.run_worker("git rev-parse HEAD; write_success")
    assert ssh_backend.log_text.split() == head
