"""`fab map` on a generated repository of Python, TypeScript and Go files."""

import random

from bench.harness import BenchmarkRow, measure_ms
from tests.support.sandbox import Sandbox

FILE_COUNT = 20_000
FILES_PER_DIRECTORY = 20
IMPORTS_PER_FILE = 6
RUNS = 5
# For each extension: a file's first line, and an import of file {1} in directory {0}.
TEMPLATES = {
    "py": ("import os\n", "from py.d{0}.f{1} import name\n"),
    "ts": ("import 'react';\n", "import {{ name }} from '../d{0}/f{1}';\n"),
    "go": ("package p\n", 'import _ "example.com/app/go/d{0}"\n'),
}


def run_benchmark():
    with Sandbox() as sandbox:
        sandbox.create_project()
        _write_sources(sandbox)
        sandbox.commit_all()
        sandbox.add_change()

        def measure_query(*args):
            return measure_ms(lambda: sandbox.run_fab("map", *args, "--json"))

        def measure_edit(run_index):
            sandbox.write_file("py/d0/f0.py", f"name = {run_index}\n")
            return measure_query("blast-radius", "ab12")

        note = f"{FILE_COUNT:,} files"
        yield BenchmarkRow("`map deps`, cold", [measure_query("deps", "py/d0/f0.py")], note=note)
        for args in ("deps", "py/d0/f0.py"), ("impact", "ts/d0/f0.ts"), ("impact", "go/d0/f0.go"):
            samples = [measure_query(*args) for _ in range(RUNS)]
            yield BenchmarkRow(f"`map {' '.join(args)}`, warm", samples, note=note)
        samples = list(map(measure_edit, range(RUNS)))
        yield BenchmarkRow("`map blast-radius` after an edit", samples, note=note)


def _write_sources(sandbox):
    generator = random.Random(0)
    sandbox.write_file("go.mod", "module example.com/app\n")
    for extension, (header, statement) in TEMPLATES.items():
        for index in range(-(-FILE_COUNT // len(TEMPLATES))):
            targets = generator.sample(range(index), min(index, IMPORTS_PER_FILE))
            imports = (statement.format(*divmod(each, FILES_PER_DIRECTORY)) for each in targets)
            path = "{0}/d{1}/f{2}.{0}".format(extension, *divmod(index, FILES_PER_DIRECTORY))
            sandbox.write_file(path, header + "".join(imports))
