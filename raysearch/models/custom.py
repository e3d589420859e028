"""A user's own Keras network, from a function `build(case, **keywords)`."""

import inspect
import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ConfigDict, Field, JsonValue, model_validator

from raysearch import fingerprints
from raysearch.cw.case import Case
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import functions, networks
from raysearch.models.base import Detector, NetworkDetector, NetworkSettings
from raysearch.models.functions import NetworkFunction

_TRAINING_KEYS = [key for key in NetworkSettings.model_fields if key != "name"]


class CustomSettings(NetworkSettings):
    """Every other key is a keyword argument of the function."""

    model_config = ConfigDict(extra="allow", arbitrary_types_allowed=True)
    __pydantic_extra__: dict[str, JsonValue]

    name: Literal["custom"] = "custom"
    function: str = Field(description="its module and name, as a label")
    given: NetworkFunction | None = Field(None, exclude=True, description="None until the user names it")

    @model_validator(mode="before")
    @classmethod
    def _with_function_and_its_defaults(cls, values: Mapping[str, Any]) -> Any:
        given = functions.named(str(values.get("function")))
        plain = {key.lower(): _as_lists(value) for key, value in values.items()}
        defaults = {key.lower(): _as_lists(value) for key, value in given.defaults.items()} if given else {}
        defaults = {key: value for key, value in defaults.items() if _is_plain(value) and key not in cls.model_fields}
        return {"name": "custom", "function": None} | defaults | plain | {"given": given}

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomSettings) and self.model_dump() == other.model_dump()

    @property
    def label(self) -> str:
        return self.function

    @property
    def keys(self) -> list[str]:
        return [*(key.lower() for key in self._function().defaults), *_TRAINING_KEYS]

    def check(self, case: Case) -> None:
        if self.given and not self.given.takes_any and (unknown := set(self.model_extra or ()) - set(self.keys)):
            raise InputError(f"unknown setting model.{min(unknown)}: {self.function} takes {', '.join(self.keys)}")

    def inputs(self, case: Case) -> dict[str, str]:
        """The architecture, since the function's code may change under its name. It is tried out here."""
        network = self.build(case)
        try:
            networks.from_bytes(networks.to_bytes(network), _own_objects(network))
        except Exception as error:
            raise InputError(
                f"the network of {self.function} cannot be saved and safely loaded. Replace a Lambda layer by "
                f"keras.ops or a Layer subclass, and give a subclass get_config ({error!s:.200})"
            ) from error
        return {"architecture": _architecture(network)}

    def build(self, case: Case) -> Any:
        keras, function = networks.import_keras(), self._function()
        spelt = {key.lower(): key for key in function.defaults}
        keywords = {spelt.get(key, key): value for key, value in (self.model_extra or {}).items()}
        try:
            network = function.build(case, **_as_typed(keywords, function.defaults))
        except Exception as error:
            raise InputError(f"{self.function} failed: {error!r:.600}") from error
        if not isinstance(network, keras.Model):
            raise InputError(f"{self.function} must return a keras.Model, not {type(network).__name__}")
        self._try(network, case.shape, "windows")
        if self.crop:
            self._try(network, (case.segments, self.example_bins(case), case.shape[2]), "crops (model.crop)")
        last = network.layers[-1]
        if getattr(getattr(last, "activation", None), "__name__", "") in ("sigmoid", "softmax"):
            raise InputError(f"{self.function} must end in a logit: remove its last {last.activation.__name__}")
        return network

    def load_for(self, case: Case, folder: Folder) -> Any:
        """The file holds the architecture. Only the code of the user's own layers comes from the function."""
        try:
            return networks.load(folder, self.jit_compile)
        except InputError:
            return networks.load(folder, self.jit_compile, _own_objects(self.build(case)))

    def detector(self, case: Case, network: Any) -> Detector:
        return NetworkDetector(case, network)

    def _try(self, network: Any, shape: tuple[int, ...], what: str) -> None:
        try:
            given = getattr(network(networks.import_keras().ops.zeros((2, *shape))), "shape", None)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.function} must take {what} of shape {shape}: {error!s:.300}") from error
        if given is None or tuple(given) != (2, 1):
            raise InputError(
                f"{self.function} must give one logit a window, shape (n, 1), but two windows gave {given}"
            )

    def _function(self) -> NetworkFunction:
        if self.given is None:
            raise InputError(
                f"this needs the code of {self.function}, and raysearch imports nothing that a run only names: "
                f"if you trust it, add --model {self.function} (in Python, model=...)"
            )
        return self.given


def _own_objects(network: Any) -> dict[str, Any]:
    """The classes and activations within a network that are not Keras's, by the names under which they are saved."""
    keras = networks.import_keras()
    used = [each for layer in _all_layers(network) for each in (type(layer), getattr(layer, "activation", None))]
    own: list[Any] = [each for each in used if hasattr(each, "__name__") and not each.__module__.startswith("keras.")]
    return {name: each for each in own for name in (each.__name__, keras.saving.get_registered_name(each))}


def _all_layers(layer: Any) -> list[Any]:
    keras = networks.import_keras()
    held = [each for value in vars(layer).values() for each in (value if isinstance(value, list) else [value])]
    within = (
        layer.layers if isinstance(layer, keras.Model) else [each for each in held if isinstance(each, keras.Layer)]
    )
    return [layer, *(found for each in within for found in _all_layers(each))]


def _architecture(network: Any) -> str:
    """A fingerprint of the layers, their wiring and the user's code within them, whatever Keras has named them."""
    text = re.sub(r', "shared_object_id": \d+', "", json.dumps(json.loads(network.to_json())["config"]))
    names = dict.fromkeys(re.findall(r'"name": ("[^"]*")', text))
    numbers = {name: str(number) for number, name in enumerate(names)}
    text = re.sub(r'"[^"]*"', lambda quoted: numbers.get(quoted[0], quoted[0]), text)
    objects = _own_objects(network).values()
    members = [member for each in objects for member in (vars(each).values() if inspect.isclass(each) else [each])]
    code = [member.__code__ for member in members if inspect.isfunction(member)]
    steps = [(each.co_code, each.co_names, list(filter(_is_plain, each.co_consts))) for each in code]
    return fingerprints.of([text, steps, [tuple(weight.shape) for weight in network.weights]])


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list) else isinstance(value, int | float | str | None)


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value


def _as_typed(keywords: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Settings files have no tuples, so a list becomes one where the default is."""
    tuples = [key for key, value in keywords.items() if isinstance(value, list) and type(defaults.get(key)) is tuple]
    return keywords | {key: tuple(keywords[key]) for key in tuples}
