"""Users' functions that build networks. Only a user names one: a name found in a folder is never imported."""

import contextlib
import functools
import importlib
import inspect
import io
import sys
import sysconfig
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from raysearch.errors import InputError

_NAMED: dict[str, NetworkFunction] = {}


class NetworkFunction:
    """`build(case, **keywords)` as bytes, which travel to workers that may lack its module."""

    def __init__(self, label: str, pickled: bytes, defaults: dict[str, Any], takes_any: bool) -> None:
        self.label, self._pickled = label, pickled
        self.defaults = defaults  # by keyword; `inspect.Parameter.empty` if it has none
        self.takes_any = takes_any  # it has **keywords
        _NAMED[label] = self  # so it is also named in every process that it is sent to

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkFunction, (self.label, self._pickled, self.defaults, self.takes_any)

    @functools.cached_property
    def build(self) -> Callable[..., Any]:
        """Unpickled only where a network is built, since that imports Keras."""
        import cloudpickle

        return cloudpickle.loads(self._pickled)


def is_function(model: Any) -> bool:
    """Whether `model` is a function or a "module:function", and not the name of a built-in or installed model."""
    return callable(model) or (isinstance(model, str) and ":" in model)


def named(label: str) -> NetworkFunction | None:
    """The function that the user has given to this process under `label`, if any."""
    return _NAMED.get(label)


def declare(model: str | Callable[..., Any], label: str | None = None) -> NetworkFunction:
    """Take a function from the user, importing it if it is given as "module:function". Its label is that name."""
    from raysearch.models.networks import import_keras

    import_keras()  # with our defaults, before the user's module does
    function = _imported(model) if isinstance(model, str) else model
    inner = getattr(function, "func", function)  # of a functools.partial
    label = label or f"{inner.__module__}:{getattr(inner, '__name__', type(inner).__name__)}"
    # Its annotations may name what only a type checker imports.
    parameters = list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())
    if not parameters:
        raise InputError(f"{label} must take the case as its first argument")
    keywords = [each for each in parameters[1:] if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    with _sent_whole(_users_modules(inner)):
        try:
            pickled = _pickled(function)
        except Exception as error:
            raise InputError(f"{label} uses something that cannot be sent to workers: {error}") from error
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return NetworkFunction(label, pickled, {each.name: each.default for each in keywords}, takes_any)


def _pickled(function: Callable[..., Any]) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            """cloudpickle evaluates annotations, so those that only a type checker can resolve become text."""
            if inspect.isfunction(part):
                try:
                    get_annotations(part)
                except NameError:
                    part.__annotations__ = get_annotations(part, format=Format.STRING)
            return super().reducer_override(part)

    Pickler(content := io.BytesIO()).dump(function)
    return content.getvalue()


def _imported(text: str) -> Callable[..., Any]:
    """As with `python -m`, the module may lie in the current directory. "nets/mine.py:build" names a file."""
    where, _, attribute = text.rpartition(":")
    directory, module = (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)
    importlib.invalidate_caches()
    sys.path.insert(0, added := str(directory.expanduser().absolute()))
    try:
        function = getattr(importlib.import_module(module), attribute, None)
    except Exception as error:
        raise InputError(f"cannot import {where} for the model {text}: {error!r}") from error
    finally:
        sys.path.remove(added)
    if not callable(function):
        raise InputError(f"{where} has no function {attribute}")
    return function


def _users_modules(function: Any) -> list[ModuleType]:
    """The loaded modules that lie beside the function's own, or for a notebook's here, and are not installed."""
    top = sys.modules.get(function.__module__.partition(".")[0])
    own_file = getattr(top, "__file__", None)
    root = Path(own_file).parents[hasattr(top, "__path__")] if own_file else Path.cwd()
    installed = [sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")]
    found = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        ours = name.partition(".")[0] in ("raysearch", "__main__", "__mp_main__")
        if file.startswith(str(root)) and not file.startswith(tuple(installed)) and not ours:
            found += [module] if module.__name__ == name and "site-packages" not in file else []
    return found


@contextlib.contextmanager
def _sent_whole(modules: list[ModuleType]) -> Iterator[None]:
    """Within the block, cloudpickle sends the code of these modules, not their names."""
    import cloudpickle

    added = [module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
