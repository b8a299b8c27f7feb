"""The demo's program and its changes. Each adds one command to a small text tool."""

from typing import NamedTuple

PROGRAM_FILES = {
    "README.md": "# textkit\n\nSmall text tools: `python -m textkit shout hello`.\n",
    ".gitignore": "__pycache__/\n.fab-*\n.status.yaml.lock\n",
    "textkit/__init__.py": "",
    "textkit/__main__.py": (
        "import importlib\nimport sys\n\n"
        "name, *words = sys.argv[1:]\n"
        'print(importlib.import_module(f"textkit.{name}").run(" ".join(words)))\n'
    ),
    "textkit/shout.py": "def run(text):\n    return text.upper()\n",
    "tests/__init__.py": "",
    "fab/project/constitution.md": "# textkit Constitution\n\nEvery command MUST have a test.\n",
    "docs/memory/commands/index.md": '---\ndescription: "What each command does"\n---\n',
}


class DemoFeature(NamedTuple):
    """One change of the demo.

    `test_case` and `review_case` are (input, expected output) pairs. `defective_body`, if set, is
    the first implementation: it passes `test_case` and fails `review_case`. Its intake proposes a
    dependency on the change that adds `required_command`.
    """

    command: str
    purpose: str
    body: str
    test_case: tuple[str, str]
    review_case: tuple[str, str]
    defective_body: str = ""
    required_command: str = ""

    @property
    def sentence(self) -> str:
        """The item of `todo.md` that requests this feature."""
        return f"Add the {self.command} command, which {self.purpose}"


FEATURES = (
    DemoFeature(
        "count",
        "counts the words in a text",
        "return str(len(text.split()))",
        ("one two", "2"),
        ("", "0"),
    ),
    DemoFeature(
        "slug",
        "turns a title into a URL slug",
        'return "-".join("".join(c if c.isalnum() else " " for c in text.lower()).split())',
        ("Hello World", "hello-world"),
        ("Hello, World!", "hello-world"),
        defective_body='return text.lower().replace(" ", "-")',
    ),
    DemoFeature(
        "reverse",
        "reverses the order of the words",
        'return " ".join(reversed(text.split()))',
        ("a b c", "c b a"),
        ("solo", "solo"),
    ),
    DemoFeature(
        "initials",
        "abbreviates a name",
        'return "".join(word[0].upper() for word in text.split())',
        ("Ada Lovelace", "AL"),
        ("  grace  hopper ", "GH"),
    ),
    DemoFeature(
        "unique",
        "drops repeated words",
        'return " ".join(dict.fromkeys(text.split()))',
        ("a b a", "a b"),
        ("b b b", "b"),
    ),
    DemoFeature(
        "minutes",
        "estimates the reading time",
        "from textkit import count\n\n    return str(-(-int(count.run(text)) // 200))",
        ("a short note", "1"),
        ("", "0"),
        required_command="count",
    ),
)
KILLED_COMMAND, REWORKED_COMMAND = "reverse", "slug"
TODO_LIST = "# To do\n\n" + "".join(f"- {feature.sentence}\n" for feature in FEATURES)
