"""Real package managers work in the sandbox with no configuration, on local packages."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

MANIFEST = {"name": "sample", "version": "1.0.0", "dependencies": {"local": "file:local.tgz"}}
FILES = {
    "pyproject.toml": '[project]\nname = "sample"\nversion = "1"\nrequires-python = ">=3"\n',
    "package.json": json.dumps(MANIFEST),
    "package/package.json": json.dumps({"name": "local", "version": "1.0.0"}),
    "Cargo.toml": '[package]\nname = "sample"\nversion = "1.0.0"\nedition = "2021"\n',
    "src/lib.rs": "#[test]\nfn passes() {}\n",
}
COMMANDS = {
    "uv": f"uv sync --offline --python {sys.executable}",
    "npm": "npm ci --offline && test -d node_modules/local",
    "cargo": "cargo test --offline --lib",
}


@pytest.mark.system
@pytest.mark.slow
def test_package_managers_use_their_default_caches(repo, project, backend):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    programs = {name: shutil.which(name, path=search_path) for name in COMMANDS}
    commands = [COMMANDS[name] for name, path in programs.items() if path]
    for name in ("node", "cc", "ld", "gzip"):
        repo.link_program(name)
    for name, path in programs.items():
        if path:
            (repo.bin / name).symlink_to(path)
    if programs["cargo"]:
        repo.link_program("rustc")
        repo.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
    project.commit_files(FILES)
    repo.run("tar", "czf", "local.tgz", "package")
    repo.run("npm", "install", "--offline", "--package-lock-only")
    shutil.rmtree(repo.home / ".npm")
    project.commit_run_settings(setup=" && ".join(commands))
    project.run("ab12", "--until", "apply")
    assert (repo.home / ".npm/_cacache").is_dir()
