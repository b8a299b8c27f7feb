"""The released commit, exported from git history and installed as a `fab` program."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

RELEASED_COMMIT = "90625b8"
REPOSITORY_ROOT = Path(__file__).parents[2]
EXPORTED_PATHS = ("fab", "supervisor", "readiness", "kit")


def export_release(output_directory):
    """Export `RELEASED_COMMIT` into `output_directory`, and return the path of its `fab` program.

    The export has a virtual environment with this one's libraries but not its editable install, so
    that child processes started with `python -I -m` import the exported packages too.
    """
    archive = subprocess.run(
        ["git", "-C", REPOSITORY_ROOT, "archive", RELEASED_COMMIT, *EXPORTED_PATHS],
        capture_output=True,
    )
    if archive.returncode:
        raise RuntimeError(
            f"cannot export commit {RELEASED_COMMIT}: {archive.stderr.decode().strip()}; "
            "in a shallow clone, run `git fetch --unshallow`"
        )
    source_directory = output_directory / "source"
    source_directory.mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", source_directory], input=archive.stdout, check=True)

    environment_directory = output_directory / "venv"
    venv.create(environment_directory, symlinks=True)
    [site_directory] = environment_directory.glob("lib/python*/site-packages")
    library_directory = sysconfig.get_path("purelib")
    (site_directory / "release.pth").write_text(f"{source_directory}\n{library_directory}\n")

    interpreter = environment_directory / "bin" / Path(sys.executable).name
    program = interpreter.with_name("fab")
    program.write_text(
        f"#!{interpreter}\n"
        "import fab\n"
        f"assert fab.__file__.startswith({str(source_directory)!r}), fab.__file__\n"
        "from fab.cli.main import main\n"
        "raise SystemExit(main())\n"
    )
    program.chmod(0o755)
    return program
