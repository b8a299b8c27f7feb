"""Parsing and resolution of imports, and co-change, as pure functions."""

import random

import pytest

from fab.dependency_map.co_change import find_co_changes
from fab.dependency_map.file_types import get_file_type
from fab.dependency_map.graph import ImportGraph
from fab.dependency_map.parsers import parse_file

PYTHON_PATHS = (
    "src/app/__init__.py src/app/a.py src/app/json.py src/app/sub/__init__.py src/app/sub/b.py "
    "src/app/stub.pyi tools/helper.py namespace/deep/c.py packages/two/two/__init__.py"
)
WEB_FILES = dict.fromkeys(
    ("web/a.ts", "web/b.tsx", "web/lib/index.js", "web/a.css", "web/index.ts", "ui/src/index.ts"),
    "",
) | {
    "ui/src/button.ts": "",
    "ui/package.json": '{"name": "@x/ui", "main": "dist/a.js", "exports": {"./*": "./src/*.js"}}',
    "tsconfig.base.json": '{"compilerOptions": {"paths": {"@/*": ["./web/*"], /* c */ }}} // c',
    "web/tsconfig.json": '\ufeff{"extends": "../tsconfig.base"}',
    "web/package.json": '{"main": ".", "imports": {"#b": {"default": "./b.tsx"}}}',
    "bad/package.json": "[",
}


def build_graph(files):
    types = {path: get_file_type(path) for path in files}
    return ImportGraph(files, {p: parse_file(t, files[p].encode()) for p, t in types.items() if t})


@pytest.mark.parametrize(
    ("path", "source", "expected"),
    [
        ("tests/x.py", "import os, app.a as b", "src/app/a.py"),
        ("tests/x.py", "from app import (a, name)", "src/app/__init__.py src/app/a.py"),
        ("tests/x.py", "def f():\r\n    from app.sub.b import *\r\n", "src/app/sub/b.py"),
        ("tests/x.py", "\ufeffimport app.stub\ndef (", "src/app/stub.pyi"),
        (
            "tests/x.py",
            "importlib.import_module('app.a'); import_module(f'app.{x}')",
            "src/app/a.py",
        ),
        ("tests/x.py", "# import app\n'import app'", ""),
        ("tests/x.py", "from namespace.deep import c", "namespace/deep/c.py"),
        ("tests/x.py", "import two, helper", "packages/two/two/__init__.py"),
        ("tools/x.py", "import helper", "tools/helper.py"),
        ("src/app/x.py", "import json", ""),
        (
            "src/app/x.py",
            "lazy from .a import f\nlazy import app.json",
            "src/app/a.py src/app/json.py",
        ),
        (
            "src/app/sub/x.py",
            "from . import b as c\nfrom ..a import f",
            "src/app/a.py src/app/sub/b.py",
        ),
        ("src/app/sub/x.py", "from .. import name\nfrom ...... import a", "src/app/__init__.py"),
        ("web/x.ts", "import type {A} from './a.js'; export * from './b'", "web/a.ts web/b.tsx"),
        (
            "web/x.ts",
            "import l = require('./lib'); import './a.css?raw'",
            "web/a.css web/lib/index.js",
        ),
        ("web/x.jsx", "const a = <p>{require('./a')}</p>; import(`./b`)", "web/a.ts web/b.tsx"),
        ("web/x.tsx", "import a from '@/a'; import b from '#b'", "web/a.ts web/b.tsx"),
        ("web/x.js", "import '@x/ui'; import '@x/ui/button'", "ui/src/button.ts ui/src/index.ts"),
        ("web/lib/x.js", "require('..'); require('a'); // require('../b')", "web/index.ts"),
    ],
)
def test_imports_resolve_to_files(path, source, expected):
    files = dict.fromkeys(PYTHON_PATHS.split(), "") | WEB_FILES | {path: source}
    assert build_graph(files).list_imports([path]) == expected.split()


def test_go_file_is_used_by_its_package_and_by_the_importers_of_that():
    graph = build_graph(
        {
            "svc/go.mod": "// c\nmodule example.com/svc // c\n",
            "svc/main.go": 'package main\nimport (\n"fmt"\nw "example.com/svc/web"\n)',
            "svc/web/web.go": "package web\nimport `example.com/svc/db`",
            "svc/db/a.go": "package db",
            "svc/db/a_test.go": "package db",
        }
    )
    assert graph.list_imports(["svc/web/web.go"]) == ["svc/db/a.go"]
    expected = {"svc/db/a_test.go": 1, "svc/web/web.go": 1, "svc/main.go": 2}
    assert graph.find_dependents(["svc/db/a.go"]) == expected
    assert graph.find_dependents(["svc/db/a_test.go"]) == {}


@pytest.mark.parametrize("seed", range(5))
def test_depth_is_the_shortest_import_chain_despite_cycles(seed):
    generator, names = random.Random(seed), [f"m{index}" for index in range(30)]
    imports = {name: generator.sample(names, 2) for name in names}
    expected = {"m0": 0}
    for depth in range(30):
        nearer = set(expected)
        expected = {name: depth + 1 for name in names if nearer & set(imports[name])} | expected
    graph = build_graph({f"{name}.py": f"import {', '.join(imports[name])}" for name in names})
    assert graph.find_dependents(["m0.py"]) == {f"{n}.py": d for n, d in expected.items() if d}


def test_co_change_needs_two_commits_and_a_quarter_of_the_files_commits():
    history = [{"a", "often", "deleted"}] * 6 + [{"a", "rare"}] * 2 + [{"a"}] * 2 + [{"b", "once"}]
    assert find_co_changes(history, ["a", "b"], {"often", "rare", "once"}) == [("often", 6, 0.6)]
