"""The public Python names, with their signatures."""

import ast
import inspect
import textwrap
from pathlib import Path

import fairgpu

_SPECIAL = ("__init__", "__enter__", "__exit__")


def facts():
    yield from _module(fairgpu)
    for name in ("lightning", "huggingface"):  # these cannot be imported without their frameworks
        tree = ast.parse(Path(fairgpu.__file__).with_name(f"{name}.py").read_text())
        (public,) = (node.value for node in tree.body if ast.unparse(node).startswith("__all__ ="))
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.name in ast.literal_eval(public):
                for method in node.body:
                    if isinstance(method, ast.FunctionDef) and _is_public(method.name) and method.name[:3] != "on_":
                        yield from _function(f"fairgpu.{name}.{node.name}.{method.name}", method)


def _module(module):
    for name in module.__all__:
        thing, subject = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(thing):
            yield from _module(thing)
        elif inspect.isfunction(thing):
            yield from _function(subject, _source(thing))
        elif not inspect.isclass(thing):
            yield subject
        elif issubclass(thing, Exception):
            yield from (f"{subject} is caught by {base.__name__}" for base in thing.__mro__[1:-2])
        elif issubclass(thing, dict):
            yield f"{subject} is a dict"  # api.txt has its keys
        else:
            for method, function in inspect.getmembers(thing, inspect.isfunction):
                if _is_public(method):
                    yield from _function(f"{subject}.{method}", _source(function))


def _is_public(name):
    return not name.startswith("_") or name in _SPECIAL


def _source(function):
    """Annotations as they are written: how Python prints the evaluated ones depends on its version."""
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def _function(subject, node):
    yield subject
    if node.name in _SPECIAL[1:]:
        return
    yield f"{subject} returns {ast.unparse(node.returns)}"
    positional = [each for each in node.args.posonlyargs + node.args.args if each.arg != "self"]
    defaults = [None] * (len(positional) - len(node.args.defaults)) + node.args.defaults + node.args.kw_defaults
    for parameter, default in zip(positional + node.args.kwonlyargs, defaults, strict=True):
        name = f"{subject}({parameter.arg})"
        if parameter in positional:
            yield f"{name} is argument {positional.index(parameter) + 1}"
        yield from (f"{name} takes {option}" for option in _options(parameter.annotation) if option != "None")
        yield f"{name} = {ast.unparse(default)}" if default else f"{subject} requires {parameter.arg}"


def _options(annotation):
    if isinstance(annotation, ast.BinOp):
        return _options(annotation.left) + _options(annotation.right)
    return [ast.unparse(annotation)]
