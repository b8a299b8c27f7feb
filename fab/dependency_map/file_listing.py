"""The files of a git tree or a working tree, with the blob id of each. Functions block."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import batched

from fab.dependency_map.file_types import get_file_type
from supervisor.git import Git, GitError

MAX_FILE_BYTES = 4 << 20
# The blob id of a file that is not parsed, such as an edited binary file.
NO_BLOB = ""
# A submodule's name can look like that of a source file, as `three.js` does.
_SUBMODULE_MODE = "160000"
_UNTRACKED_OPTIONS = ("--others", "--exclude-standard", "-x", "node_modules", "-x", "site-packages")


@dataclass(frozen=True)
class FileListing:
    """`blob_ids` is by path. `contents` has the blobs that are only in the working tree."""

    git: Git
    blob_ids: dict[str, str]
    contents: dict[str, bytes] = field(default_factory=dict)
    tree: str = ""
    """The tree that was listed, or empty for a working tree."""

    def read_blobs(self, blob_ids: Sequence[str]) -> Iterator[bytes]:
        """Yield the content of each of `blob_ids`. One over MAX_FILE_BYTES is empty."""
        for batch in batched(blob_ids, 500, strict=False):
            request = "".join(f"{blob_id}\n" for blob_id in batch if blob_id not in self.contents)
            output = BytesIO(self.git.run_binary("cat-file", "--batch", stdin=request.encode()))
            for blob_id in batch:
                if (content := self.contents.get(blob_id)) is None:
                    size = output.readline().split()[-1]
                    if not size.isdigit():
                        raise GitError(
                            f"blob {blob_id} is missing from {self.git.cwd}; run git fsck"
                        )
                    content = output.read(int(size) + 1)[:-1]
                yield content if len(content) <= MAX_FILE_BYTES else b""


def list_tree(git: Git, tree: str) -> FileListing:
    """List the files of `tree`, a tree or a commit."""
    blob_ids = {}
    for row in git.list_paths("ls-tree", "-r", "--full-tree", tree):
        attributes, _, path = row.partition("\t")
        mode, _, blob_id = attributes.split()
        blob_ids[path] = NO_BLOB if mode == _SUBMODULE_MODE and get_file_type(path) else blob_id
    return FileListing(git, blob_ids, tree=tree)


def list_working_tree(git: Git) -> FileListing:
    """List the files in `git.cwd`, the top level, as they are now. Nothing is written."""
    blob_ids: dict[str, str] = {}
    listing = FileListing(git, blob_ids)
    paths_to_read = git.list_paths("ls-files", "--modified", *_UNTRACKED_OPTIONS)
    for row in git.list_paths("ls-files", "--stage", "-v"):
        attributes, _, path = row.partition("\t")
        flag, mode, blob_id, _ = attributes.split()
        blob_ids[path] = NO_BLOB if mode == _SUBMODULE_MODE and get_file_type(path) else blob_id
        # git does not report edits of assume-unchanged and skip-worktree files.
        if flag != "H" and get_file_type(path) and (flag == "h" or (git.cwd / path).exists()):
            paths_to_read.append(path)
    algorithm = "sha256" if len(next(iter(blob_ids.values()), "")) == 64 else "sha1"
    for path in paths_to_read:
        try:
            status = os.lstat(git.cwd / path)
            blob_ids[path] = NO_BLOB
            is_readable = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
            if is_readable and get_file_type(path):
                content = (git.cwd / path).read_bytes()
                digest = hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content))
                blob_ids[path] = digest.hexdigest()
                listing.contents[blob_ids[path]] = content
        except FileNotFoundError, NotADirectoryError:
            blob_ids.pop(path, None)
        except PermissionError:
            continue
    return listing
