import sys

import pytest

from tests.support.packaging import copy_source, get_index_variables

pytestmark = pytest.mark.install


@pytest.fixture
def run_uv(sandbox):
    copy_source(sandbox)
    sandbox.link_program("uv")
    env = get_index_variables() | {"UV_PYTHON": sys.executable, "UV_TOOL_BIN_DIR": str(sandbox.bin)}
    return lambda *args: sandbox.run("uv", *args, env=env)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_demo_runs_without_source_checkout(sandbox, run_uv, source):
    if source == "wheel":
        run_uv("build", "--wheel", "--out-dir", sandbox.base / "dist")
        run_uv("tool", "install", *(sandbox.base / "dist").glob("*.whl"))
    else:
        run_uv("tool", "install", f"git+file://{sandbox.root}")
    sandbox.root.rename(sandbox.base / "moved")
    assert sandbox.get_output("kit-path", cwd=sandbox.home).startswith(str(sandbox.home))
    assert "6 of 6 reached hydrate" in sandbox.get_output("demo", cwd=sandbox.home)


def test_fab_and_supervisord_share_one_environment(sandbox, run_uv):
    bin_directory = sandbox.base / "venv/bin"
    run_uv("venv", bin_directory.parent)
    for package in ("supervisor", sandbox.root):
        run_uv("pip", "install", "--python", bin_directory / "python", package)
    assert sandbox.run(bin_directory / "supervisord", "--version").stdout[0].isdigit()
    assert "6 of 6" in sandbox.run(bin_directory / "fab", "demo", cwd=sandbox.home).stdout
