"""A snapshot of a directory's content, for asserting that a command did not modify it."""

import os


def snapshot_directory(root):
    """Map every path under `root`, except in `.git`, to its bytes or its link target."""
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in root.rglob("*")
        if ".git" not in path.parts
    }
