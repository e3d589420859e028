"""Writes reference.md from the docstrings: `python -m docs.make_reference`."""

import ast
import inspect
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import raysearch
from raysearch import api, results
from raysearch.runs.arguments import Where


def page() -> str:
    public = {name: getattr(raysearch, name) for name in raysearch.__all__}
    parts = ["# Python reference", "`python -m docs.make_reference` writes this page from the docstrings."]
    parts += ["## Functions", inspect.cleandoc(api.__doc__ or "").split("\n\n", 1)[1], _shared_keywords()]
    for name, function in public.items():
        if inspect.isfunction(function):
            parts += [f"### `{name}`", f"```text\n{_signature(function)}\n```", inspect.getdoc(function) or ""]
    parts.append("## Results")
    for kind in (results.Result, *results.Result.__subclasses__(), results.Picture):
        parts += _class(kind)
    parts.append("## Classes")
    for kind in filter(inspect.isclass, public.values()):
        parts += _class(kind)
    return "\n\n".join(filter(None, parts)) + "\n"


def _shared_keywords() -> str:
    rows = [f"| `{name}` | `{field.default!r}` | {field.description} |" for name, field in Where.model_fields.items()]
    return "\n".join(["| `Where` | Default | Meaning |", "|---|---|---|", *rows])


def _signature(function: Any) -> str:
    """As it is written, so that type aliases keep their names."""
    (node,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(node, ast.FunctionDef)
    line = f"{node.name}({ast.unparse(node.args).replace('=', ' = ')}) -> {ast.unparse(node.returns or node)}"
    if len(line) <= 120:
        return line
    written = inspect.getsource(function)
    return written[len("def ") : written.index(':\n    """')]


def _class(kind: type) -> list[str]:
    rows = list(_members(kind))
    table = "\n".join(["| Member | Meaning |", "|---|---|", *rows]) if rows else ""
    return [f"### `{kind.__name__}`", inspect.cleandoc(kind.__doc__ or ""), table]


def _members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        member = getattr(member, "__func__", member)
        described = inspect.isfunction(member) or hasattr(member, "fget") or hasattr(member, "attrname")
        if described and member.__doc__ and (not name.startswith("_") or getattr(member, "__isabstractmethod__", 0)):
            if inspect.isfunction(member):
                _, *parameters = inspect.signature(member, annotation_format=Format.STRING).parameters
                name += f"({', '.join(parameters)})"
            yield f"| `{name}` | {' '.join(member.__doc__.split())} |"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page())
