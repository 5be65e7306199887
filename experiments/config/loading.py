"""Configs. Later layers win: defaults, the network's recipe, YAML files, then key=value."""

import dataclasses
import inspect
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from lightning import Trainer
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...datamodules.settings import DEFAULT_SAMPLER, DataConfig
from ...lightning_modules.optimizers import OptimConfig
from ...lightning_modules.tracking import WandbConfig
from ...networks import NETWORKS
from ...simulators import SimulatorConfig
from ...support.errors import InputError, require, unknown
from ...support.files import beside, parse_yaml, read_yaml
from .experiment import Config
from .tasks import TASKS, Task

CONFIGS = Path(__file__).parents[1] / "configs"
PATH_KEYS = ("speech", "noise", "layout", "manifest")
WHOLE_KEYS = ("zones", "variants")  # a later layer replaces these; it does not add to them
# The product sets these itself, or they would break its promises about scenes and checkpoints.
FIXED_TRAINER_KEYS = {
    "callbacks", "logger", "plugins", "use_distributed_sampler", "enable_checkpointing",
    "default_root_dir", "model_registry", "barebones", "min_epochs",
    "overfit_batches", "check_val_every_n_epoch", "fast_dev_run",
}  # fmt: skip
MAX_SIZE_OPTION = 8192


def shipped_configs() -> list[str]:
    return sorted(f"{task}/{path.stem}" for task in TASKS for path in (CONFIGS / task).iterdir())


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        require(equals and key, f"'{override}' is not of the form key=value.")
        *parents, last = key.split(".")
        value: Any = text
        if text in ("None", "null"):  # W&B's agents write null as None
            value = None
        elif last not in (*PATH_KEYS, "init", "project", "entity", "group"):
            value = parse_yaml(text, f"The value of {key}")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
            require(isinstance(branch, dict), f"'{key}' conflicts with an earlier key=value.")
        branch[last] = value
    return tree


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in values.items()]


def _merge(
    base: Mapping[str, Any], layer: Mapping[str, Any], whole: Sequence[str] = WHOLE_KEYS
) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        old = merged.get(key)
        if isinstance(value, dict) and isinstance(old, dict) and key not in whole:
            # Another network has other options.
            renamed = key == "model" and value.get("name", old.get("name")) != old.get("name")
            value = value if renamed and "name" in old else _merge(old, value, whole)
        merged[key] = value
    return merged


def _anchor_paths(tree: dict[str, Any], file: Path) -> dict[str, Any]:
    data = tree.get("data")
    for key in PATH_KEYS if isinstance(data, dict) else ():
        if tree["data"].get(key):
            tree["data"][key] = str(beside(file, tree["data"][key]).resolve())
    if tree.get("init") not in (None, "default"):
        tree["init"] = str(beside(file, tree["init"]).resolve())
    return tree


def _read_layers(name: str, origin: Path, depth: int = 0) -> dict[str, Any]:
    require(depth < 10, f"The 'extends' of {origin} go round in a circle.")
    shipped = name.removesuffix(".yaml") in shipped_configs() and not beside(origin, name).is_file()
    path = CONFIGS / f"{name.removesuffix('.yaml')}.yaml" if shipped else beside(origin, name)
    if not path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        raise unknown("config", name, shipped_configs())
    tree = _anchor_paths(read_yaml(path), path)
    parent = tree.pop("extends", None)
    return _merge(_read_layers(str(parent), path, depth + 1), tree) if parent else tree


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _masked(text: str) -> str:
    """OmegaConf would fill in ${oc.env:SECRET}, and take ??? for a missing value.

    Its own escapes differ between versions, so it never sees those signs; `unquote` restores them.
    """
    return re.sub(r"[%$?]", lambda sign: quote(sign[0]), text)


def _check_numbers(value: Any, key: str) -> None:
    if isinstance(value, dict):
        for name, item in value.items():
            _check_numbers(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            _check_numbers(item, key)
    elif isinstance(value, float):
        require(math.isfinite(value), f"{key} must be finite.")
    elif isinstance(value, int):
        require(abs(value) < 2**64, f"{key} is too large; a whole number must fit in 64 bits.")


def _check_keys(values: Any, known: Sequence[str], prefix: str) -> None:
    require(isinstance(values, dict), f"'{prefix[:-1]}' must hold keys, not {values!r}.")
    for key in values:
        if key not in known:
            raise unknown("key", prefix + key, [prefix + name for name in known])


def typed(schema: type, values: Any, prefix: str = "") -> Any:
    """An instance of the dataclass, with every key, type and value checked."""
    _check_keys(values, [item.name for item in dataclasses.fields(schema)], prefix)
    try:
        merged = OmegaConf.merge(OmegaConf.structured(schema), _each_text(values, _masked))
    except OmegaConfBaseException as error:
        key = getattr(error, "full_key", None) or ""
        raise InputError(f"{prefix}{key}: {unquote(str(error).splitlines()[0])}.") from None
    except TypeError:
        raise InputError(f"A value under '{prefix[:-1]}' is of the wrong kind.") from None
    return schema(**_each_text(OmegaConf.to_container(merged), unquote))


def model_options(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    options = dataclasses.asdict(typed(NETWORKS[name].Options, dict(values), "model."))
    for key, value in options.items():
        sane = type(value) is not int or 1 <= value <= MAX_SIZE_OPTION
        require(sane, f"model.{key} is {value}; it must be from 1 to {MAX_SIZE_OPTION}.")
    return options


def stated_values(name: str | Path, overrides: Sequence[str]) -> dict[str, Any]:
    """What the files and the overrides say, without any defaults."""
    here = Path.cwd() / "command line"
    given = _anchor_paths(parse_overrides(overrides), here)
    # data.zones={...} replaces the zones, and data.zones.left.azimuth=... changes one.
    whole = [
        key for key in WHOLE_KEYS if any(item.startswith(f"data.{key}=") for item in overrides)
    ]
    tree = _merge(_read_layers(str(name), here), given, whole)
    variants = tree["data"].get("variants") if isinstance(tree.get("data"), dict) else None
    if isinstance(variants, dict) and isinstance(given.get("data"), dict):
        # What the command line says holds in every variant.
        shared = given["data"].keys() - {"variants"}
        tree["data"]["variants"] = {
            name: {k: v for k, v in one.items() if k not in shared}
            if isinstance(one, dict)
            else one
            for name, one in variants.items()
        }
    return tree


def _data_settings(task: Task, values: Any, overrides: Sequence[str]) -> DataConfig:
    """Those of the sampler that `data.scenes` names. Only a file may hold keys that are idle."""
    require(isinstance(values, dict), f"'data' must hold keys, not {values!r}.")
    name = values.get("scenes", DEFAULT_SAMPLER)
    usual, own = (
        task.DataModule.Scenes.find_sampler(one).Settings for one in (DEFAULT_SAMPLER, name)
    )
    unread = set(usual.key_names()) - set(own.key_names())
    data = typed(own, {key: value for key, value in values.items() if key not in unread}, "data.")
    idle = data.keys_without_effect() | dict.fromkeys(unread, f"the scenes '{name}' do not read it")
    for key, reason in idle.items():
        asked = any(item.startswith((f"data.{key}=", f"data.{key}.")) for item in overrides)
        require(not asked, f"data.{key} would have no effect: {reason}.")
    return data


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    tree = stated_values(name, overrides)
    _check_numbers(tree, "")
    config = typed(Config, tree)
    if config.task not in TASKS:
        raise unknown("task", config.task, TASKS)
    require(config.seed >= 0, "seed cannot be negative.")
    require(isinstance(config.model, dict), "Choose a network with model.name=NAME.")
    names = [name for name, kind in NETWORKS.items() if kind.task == config.task]
    network = config.model.get("name", config.parts.default_model)
    if network not in names:
        raise unknown(f"model.name for the task {config.task}:", network, names)

    recipes = read_yaml(CONFIGS / "recipes.yaml")
    recipe = _merge(recipes["all"], recipes.get(network, {}))
    if isinstance(config.trainer, dict) and config.trainer.keys() & {"max_time", "max_epochs"}:
        recipe["trainer"]["max_steps"] = -1
    tree = _merge(recipe, tree)
    config.data = _data_settings(config.parts, tree.get("data") or {}, overrides)
    schemas = {
        "simulator": SimulatorConfig,
        "optim": OptimConfig,
        "wandb": WandbConfig,
    }
    for section, schema in schemas.items():
        setattr(config, section, typed(schema, tree.get(section) or {}, f"{section}."))
    config.trainer = tree["trainer"]
    allowed = [
        key for key in inspect.signature(Trainer).parameters if key not in FIXED_TRAINER_KEYS
    ]
    for key in FIXED_TRAINER_KEYS & set(config.trainer if isinstance(config.trainer, dict) else ()):
        raise InputError(f"trainer.{key} cannot be set: soundfence manages it.")
    _check_keys(config.trainer, allowed, "trainer.")

    options = config.options
    fields = {item.name for item in dataclasses.fields(NETWORKS[network].Options)}
    for key, size in config.data.network_sizes().items():
        if key in fields:
            require(size, f"{network} needs the same {key} in every scene.")
            options[key] = size
    config.model = {"name": network, **model_options(network, options)}
    return config
