"""What a config's files and its key=value overrides state, and how OmegaConf merges them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...support.errors import InputError, require, unknown
from ...support.files import beside, parse_yaml, read_yaml
from .tasks import TASKS

CONFIGS = Path(__file__).parents[1] / "configs"
PATH_KEYS = ("speech", "noise", "layout", "manifest", "responses")
TEXT_KEYS = (*PATH_KEYS, "init", "project", "entity", "group")
WHOLE_KEYS = ("zones", "variants")  # a later layer replaces these; it does not add to them
SECTIONS = ("data", "simulator", "model", "optim", "trainer", "wandb")
# A run's config.yaml has had all these since the first release, and a hand-written file has not.
STORED_KEYS = {"task", "seed", "init", "test", "checkpoint_seconds", *SECTIONS}
MAX_FILES = 10


@dataclass
class Layer:
    """One file, or one key=value."""

    values: DictConfig
    replaced: list[str]  # the keys whose earlier values it does not merge with
    file: Path | None = None

    @property
    def is_stored(self) -> bool:
        return set(self.values) >= STORED_KEYS


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def masked(values: Any) -> Any:
    """OmegaConf would fill in ${oc.env:SECRET}, and take ??? for a missing value.

    Its own escapes differ between versions, so it never sees those signs; `plain` restores them.
    """
    return _each_text(values, lambda text: re.sub(r"[%$?]", lambda sign: quote(sign[0]), text))


def plain(tree: Any) -> dict[str, Any]:
    return _each_text(OmegaConf.to_container(tree), unquote)


def select(tree: DictConfig, key: str) -> Any:
    """None if the dotted key is not there."""
    return OmegaConf.select(tree, key, throw_on_resolution_failure=False)


@contextmanager
def _mergeable(source: object) -> Iterator[None]:
    try:
        yield
    except (OmegaConfBaseException, TypeError, ValueError):
        raise InputError(
            f"{source} has a value of the wrong kind, such as keys in place of a list."
        ) from None


def shipped_configs() -> list[str]:
    return sorted(f"{task}/{path.stem}" for task in TASKS for path in (CONFIGS / task).iterdir())


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Not `from_dotlist`, whose YAML takes 045 for octal and a folder called 2024 for a number."""
    tree = OmegaConf.create()
    for override in overrides:
        key, equals, text = override.partition("=")
        is_key = re.fullmatch(r"[^.[\]\\]+(\.[^.[\]\\]+)*", key)
        require(equals and is_key, f"'{override}' is not of the form key=value.")
        value: Any = text
        if text in ("None", "null"):  # W&B's agents write null as None
            value = None
        elif key.rpartition(".")[2] not in TEXT_KEYS:
            value = parse_yaml(text, f"The value of {key}")
        with _mergeable(key):
            OmegaConf.update(tree, key, masked(value), merge=False)
    return plain(tree)


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in values.items()]


def keys_under(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Empty for a value of another kind, which is refused later, by name."""
    return values[key] if isinstance(values.get(key), dict) else {}


def _anchored(values: dict[str, Any], file: Path) -> DictConfig:
    """With its paths made absolute. They start at the file that names them."""
    data = keys_under(values, "data")
    variants = keys_under(data, "variants")
    for keys in (data, *(keys_under(variants, name) for name in variants)):
        for key in filter(keys.get, PATH_KEYS):
            keys[key] = str(beside(file, keys[key]).resolve())
    if values.get("init") not in (None, "default"):
        values["init"] = str(beside(file, values["init"]).resolve())
    with _mergeable(file):
        return OmegaConf.create(masked(values))


def _file_layers(name: str, origin: Path, depth: int = 0) -> list[Layer]:
    require(depth < MAX_FILES, f"The 'extends' of {origin} go round in a circle.")
    shipped = name.removesuffix(".yaml") in shipped_configs() and not beside(origin, name).is_file()
    path = CONFIGS / f"{name.removesuffix('.yaml')}.yaml" if shipped else beside(origin, name)
    if not path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        raise unknown("config", name, shipped_configs())
    # A heading with no lines under it changes nothing.
    values = {k: v for k, v in read_yaml(path).items() if v is not None or k not in SECTIONS}
    parent = values.pop("extends", None)
    earlier = _file_layers(str(parent), path, depth + 1) if parent else []
    replaced = [f"data.{key}" for key in WHOLE_KEYS if key in keys_under(values, "data")]
    return [*earlier, Layer(_anchored(values, path), replaced, path)]


def _override_layer(override: str, origin: Path) -> Layer:
    """data.zones={...} replaces the zones, and data.zones.left.azimuth=... changes one."""
    values, key = _anchored(parse_overrides([override]), origin), override.partition("=")[0]
    adds = OmegaConf.is_dict(select(values, key)) and key.rpartition(".")[2] not in WHOLE_KEYS
    return Layer(values, [] if adds else [key])


def read_layers(name: str | Path, overrides: Sequence[str]) -> list[Layer]:
    """From the file that the others extend to the last override."""
    here = Path.cwd() / "command line"
    # The network is chosen first, since that drops the options of another.
    names = [item for item in overrides if item.startswith("model.name=")]
    ordered = names[-1:] + [item for item in overrides if item not in names]
    return _file_layers(str(name), here) + [_override_layer(item, here) for item in ordered]


def merged(layers: Sequence[Layer]) -> DictConfig:
    tree = OmegaConf.create()
    for layer in layers:
        with _mergeable(layer.file or json.dumps(plain(layer.values))):
            _drop_from_variants(tree, select(layer.values, "data"))
            old, new = (select(one, "model.name") for one in (tree, layer.values))
            other_network = ["model"] if old and new and old != new else []
            for key in layer.replaced + other_network:
                OmegaConf.update(tree, key, select(layer.values, key), merge=False)
            tree.merge_with(layer.values)
    return tree


def _drop_from_variants(tree: DictConfig, data: Any) -> None:
    """So that a layer's data keys hold in all the variants that it inherits."""
    variants = select(tree, "data.variants")
    if OmegaConf.is_dict(variants) and OmegaConf.is_dict(data):
        for variant in filter(OmegaConf.is_dict, variants.values()):
            for key in set(variant) & set(data):
                del variant[key]


def stated_values(name: str | Path, overrides: Sequence[str]) -> dict[str, Any]:
    """What the files and the overrides say, without any defaults."""
    return plain(merged(read_layers(name, overrides)))
