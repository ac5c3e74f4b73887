"""`.ci/versions` checks the bounds. This checks that none is missing."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import sparring

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]


def imported_packages():
    for path in Path(sparring.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                yield from (name.partition(".")[0] for name in names)


def normalized(name):
    return name.lower().replace("_", "-")


def test_every_library_that_the_source_imports_is_declared_with_a_lower_bound():
    extras = [each for name, each in PROJECT["optional-dependencies"].items() if name not in ("test", "dev")]
    requirements = " ".join(item for each in [PROJECT["dependencies"], *extras] for item in each)
    declared = {normalized(name) for name in re.findall(r"([\w-]+)>=", requirements)}
    declared.add("pydantic-core")  # Each pydantic pins its own.
    providers = packages_distributions()

    libraries = (set(imported_packages()) & providers.keys()) - sys.stdlib_module_names - {"sparring"}

    assert "torch" in libraries
    assert not {name for name in libraries if declared.isdisjoint(map(normalized, providers[name]))}
