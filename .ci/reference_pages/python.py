"""The page of the Python package, from its source. Nothing of it is imported."""

import ast
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path

from .markdown import NOTICE, anchor, one_line, page, table

PACKAGE = "python/src/lockstep_torch"


def comment(node: ast.Module | ast.ClassDef | ast.FunctionDef) -> list[str]:
    """A docstring as blocks of Markdown. A paragraph that is indented or has -> is a formula."""
    blocks = []
    for text in filter(None, (ast.get_docstring(node) or "").split("\n\n")):
        if text.startswith(" ") or "->" in text:
            blocks.append(f"```text\n{textwrap.dedent(text)}\n```")
        else:
            blocks.append(text if text.startswith("- ") else text.replace("\n", " "))
    return blocks


def signature(function: ast.FunctionDef, name: str) -> str:
    if any(ast.unparse(each) == "property" for each in function.decorator_list):
        return f"{name}: {ast.unparse(function.returns)}" if function.returns else name
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix(", ")
    arguments = arguments.partition(", _")[0]  # Private parameters come last.
    arguments = arguments.replace("=", " = ")
    result = ast.unparse(function.returns) if function.returns else "None"
    return f"{name}({arguments})" + ("" if result == "None" else f" -> {result}")


def members(owner: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    for node, after in itertools.zip_longest(owner.body, owner.body[1:]):
        if isinstance(node, ast.FunctionDef):
            name = owner.name if node.name == "__init__" else node.name
            shown, text = signature(node, name), one_line(comment(node))
        elif isinstance(node, ast.AnnAssign):
            shown, text = ast.unparse(node), lines[node.lineno - 1].partition("  # ")[2]
            if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant):
                text = " ".join(str(after.value.value).split())
        else:
            continue
        if not shown.startswith(("_", f"{owner.name}(_")) and "_native." not in shown:
            yield f"- `{shown}`" + (text and f": {text}")


def entries(source: str, public: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}  # The last of a name's overloads is its definition.
    hidden: dict[str, ast.ClassDef] = {}  # A private base's members are listed in each class.
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and node.name in public:
            found[node.name] = [f"`{signature(node, node.name)}`", *comment(node)]
        elif isinstance(node, ast.ClassDef) and node.name in public:
            names = [ast.unparse(base).partition("[")[0] for base in node.bases]
            owners = [node, *(hidden[name] for name in names if name in hidden)]
            bases = ", ".join(name for name in names if name not in hidden)
            listed = (line for owner in owners for line in members(owner, source.splitlines()))
            found[node.name] = [bases and f"`class {node.name}({bases})`"]
            found[node.name] += [*itertools.chain(*map(comment, owners)), "\n".join(listed)]
        elif isinstance(node, ast.ClassDef):
            hidden[node.name] = node
    return found


def python_page(root: Path) -> str:
    package = ast.parse((root / PACKAGE / "__init__.py").read_text())
    contents, blocks = [], []
    for node in package.body:
        if not isinstance(node, ast.ImportFrom) or node.module is None:
            continue
        public = [alias.name for alias in node.names]
        files = [f"{PACKAGE}/{node.module}{ending}" for ending in (".py", "/__init__.py")]
        file = next((file for file in files if (root / file).exists()), None)
        if file is None:
            listed = ", ".join(f"`{name}`" for name in public)
            contents.append(["As [in C++](README.md)", listed])
            continue
        source = (root / file).read_text()
        found = entries(source, public)
        links = [
            f"[`{name}`](#{anchor(name)})" if name in found else f"`{name}`" for name in public
        ]
        contents.append([f"`{node.module}`", ", ".join(links)])
        blocks.append(f"## [{file.removeprefix(PACKAGE + '/')}](../../../{file})")
        blocks += comment(ast.parse(source))
        for name, entry in found.items():
            blocks += [f"### {name}", *entry]
    top = ["# The Python package", NOTICE.format(PACKAGE), *comment(package)]
    top += ["Import every name from `lockstep_torch` itself.", table(["Module", "Has"], contents)]
    return page([*top, *blocks])
