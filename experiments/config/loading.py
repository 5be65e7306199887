"""Configs. Later layers win: defaults, the network's recipe, YAML files, then key=value."""

import dataclasses
import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lightning import Trainer
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...datamodules.settings import DEFAULT_SAMPLER, DataConfig, Idle
from ...lightning_modules.optimizers import OptimConfig
from ...lightning_modules.tracking import WandbConfig, flatten
from ...networks import NETWORKS, RECIPES
from ...simulators import SimulatorConfig
from ...support.errors import InputError, require, unknown
from ...support.files import read_yaml
from ...support.plugins import HOW_TO_SUPPLY, load_plugins
from .experiment import Config
from .layers import CONFIGS, SECTIONS, Layer, keys_under, masked, merged, plain, read_layers, select
from .tasks import TASKS, Task

# The product sets these itself, or they would break its promises about scenes and checkpoints.
FIXED_TRAINER_KEYS = {
    "callbacks", "logger", "plugins", "use_distributed_sampler", "enable_checkpointing",
    "default_root_dir", "model_registry", "barebones", "min_epochs",
    "overfit_batches", "check_val_every_n_epoch", "fast_dev_run",
}  # fmt: skip
MAX_SIZE_OPTION = 8192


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
        checked = OmegaConf.unsafe_merge(OmegaConf.structured(schema), masked(values))
    except OmegaConfBaseException as error:
        key = getattr(error, "full_key", None) or ""
        raise InputError(f"{prefix}{key}: {unquote(str(error).splitlines()[0])}.") from None
    except TypeError:
        raise InputError(f"A value under '{prefix[:-1]}' is of the wrong kind.") from None
    return schema(**plain(checked))


def model_options(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    options = dataclasses.asdict(typed(NETWORKS[name].Options, dict(values), "model."))
    is_users = name in RECIPES  # its whole numbers need not be sizes
    for key, value in options.items():
        sane = is_users or type(value) is not int or 1 <= value <= MAX_SIZE_OPTION
        require(sane, f"model.{key} is {value}; it must be from 1 to {MAX_SIZE_OPTION}.")
    return options


def _network_name(config: Config) -> str:
    names = [name for name, kind in NETWORKS.items() if kind.task == config.task]
    name = config.model.get("name", config.parts.default_model)
    if name not in names:
        error = unknown(f"model.name for the task {config.task}:", name, names)
        raise error if str(name) in NETWORKS else InputError(f"{error} {HOW_TO_SUPPLY}")
    return name


@cache
def _shipped_recipes() -> dict[str, Any]:
    return read_yaml(CONFIGS / "recipes.yaml")


def _recipe(network: str) -> Mapping[str, Any]:
    return RECIPES.get(network) or _shipped_recipes().get(network, {})


def _recipe_warning(network: str, layers: Sequence[Layer]) -> str:
    """Names the settings that a file made for another network, and that win over this one's."""
    names = [select(layer.values, "model.name") for layer in layers]
    others = [place for place, name in enumerate(names) if name not in (None, network)]
    if not others:
        return ""
    earlier, later = layers[: others[-1] + 1], layers[others[-1] + 1 :]
    own = flatten({"optim": vars(OptimConfig())}, joint=".") | flatten(_recipe(network), joint=".")
    borrowed = [
        f"{key}={value} (its own is {own[key]})"
        for key, value in flatten(plain(merged(earlier)), joint=".").items()
        if own.get(key, value) != value and not any(_states(layer, key) for layer in later)
    ]
    if not borrowed:
        return ""
    return (
        f"{network} trains with what {earlier[-1].file} sets for {names[others[-1]]}: "
        f"{', '.join(borrowed)}. For its own recipe, use a config that names no network."
    )


def _over_recipe(network: str, stated: dict[str, Any]) -> dict[str, Any]:
    tree = OmegaConf.create(_shipped_recipes()["all"])
    for values in (_recipe(network), stated):
        if keys_under(values, "trainer").keys() & {"max_time", "max_epochs"}:
            tree.trainer.max_steps = -1
        OmegaConf.unsafe_merge(tree, masked(values))  # in place, which spares a copy
    return plain(tree)


def _data_settings(task: Task, values: dict[str, Any]) -> tuple[DataConfig, dict[str, Idle]]:
    """Those of the sampler that `data.scenes` names, and the keys that have no effect on them."""
    name = values.get("scenes", DEFAULT_SAMPLER)
    usual, own = (
        task.DataModule.Scenes.find_sampler(one).Settings for one in (DEFAULT_SAMPLER, name)
    )
    variants = keys_under(values, "variants")
    groups = {"data": values} | {
        f"data.variants.{one}": keys_under(variants, one) for one in variants
    }
    unread = {}
    for prefix, keys in groups.items():
        for key in keys.keys() & set(usual.key_names()) - set(own.key_names()):
            del keys[key]
            unread[f"{prefix}.{key}"] = Idle(
                f"the scenes '{name}' do not read it", ("data.scenes",)
            )
    data = typed(own, values, "data.")
    return data, unread | data.keys_without_effect()


def _model_settings(network: str, config: Config) -> tuple[dict[str, Any], dict[str, Idle]]:
    """With the options that follow from the data, and those of them that were stated otherwise."""
    options, overruled = config.options, {}
    fields = {item.name for item in dataclasses.fields(NETWORKS[network].Options)}
    for key, size in config.data.network_sizes().items():
        if key in fields:
            require(size, f"{network} needs the same {key} in every scene.")
            if options.get(key, size) != size:
                overruled[f"model.{key}"] = Idle(f"the data makes it {size}", ("data",))
            options[key] = size
    return {"name": network, **model_options(network, options)}, overruled


def _check_trainer(settings: dict[str, Any]) -> None:
    for key in FIXED_TRAINER_KEYS & settings.keys():
        raise InputError(f"trainer.{key} cannot be set: soundfence manages it.")
    known = inspect.signature(Trainer).parameters
    _check_keys(settings, [key for key in known if key not in FIXED_TRAINER_KEYS], "trainer.")


def _refuse_idle(layers: Sequence[Layer], idle: Mapping[str, Idle]) -> None:
    """A file's key may be idle only if a later layer made it so. A stored config lists them all."""
    for key, why in idle.items():
        stating = [place for place, layer in enumerate(layers) if _states(layer, key)]
        if not stating or select(layers[stating[-1]].values, key) in (None, {}):
            continue
        layer = layers[stating[-1]]
        inherited = layer.file and any(
            _is_changed_after(stating[-1], layers, switch) for switch in why.switches
        )
        where = f" in {layer.file}" if layer.file else ""
        require(inherited or layer.is_stored, f"{key}{where} would have no effect: {why.reason}.")


def _states(layer: Layer, key: str) -> bool:
    parent, _, last = key.rpartition(".")
    keys = select(layer.values, parent)
    return OmegaConf.is_dict(keys) and last in keys


def _is_changed_after(place: int, layers: Sequence[Layer], key: str) -> bool:
    """Filling in a blank, as `manifest: ""` asks for, is no change."""
    earlier = [select(one.values, key) for one in layers[: place + 1] if _states(one, key)]
    return earlier[-1:] != [""] and any(_states(one, key) for one in layers[place + 1 :])


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    load_plugins()
    layers = read_layers(name, overrides)
    stated = plain(merged(layers))
    _check_numbers(stated, "")
    require(isinstance(stated.get("model", {}), dict), "Choose a network with model.name=NAME.")
    sections = {key: stated.pop(key, {}) for key in SECTIONS if key != "model"}
    for section, keys in sections.items():
        require(isinstance(keys, dict), f"'{section}' must hold keys, not {keys!r}.")
    config = typed(Config, stated)
    if config.task not in TASKS:
        raise unknown("task", config.task, TASKS)
    require(config.seed >= 0, "seed cannot be negative.")

    network = _network_name(config)
    sections = _over_recipe(network, sections)
    config.data, idle = _data_settings(config.parts, sections["data"])
    config.simulator = typed(SimulatorConfig, sections["simulator"], "simulator.")
    config.optim = typed(OptimConfig, sections["optim"], "optim.")
    config.wandb = typed(WandbConfig, sections["wandb"], "wandb.")
    config.trainer = sections["trainer"]
    _check_trainer(config.trainer)
    config.model, overruled = _model_settings(network, config)
    _refuse_idle(layers, idle | overruled)
    config.recipe_warning = _recipe_warning(network, layers)
    return config
