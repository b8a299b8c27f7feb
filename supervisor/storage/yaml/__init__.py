"""YAML support: `load_document` reads, `dump_document` writes, `edit.rewrite_document` edits."""

from supervisor.storage.yaml.read import (
    MAX_BYTES,
    PlainScalar,
    find_key_line,
    load_document,
    load_file,
    load_mapping,
)
from supervisor.storage.yaml.write import FlowMapping, dump_document

__all__ = [
    "MAX_BYTES",
    "FlowMapping",
    "PlainScalar",
    "dump_document",
    "find_key_line",
    "load_document",
    "load_file",
    "load_mapping",
]
