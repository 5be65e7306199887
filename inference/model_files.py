"""Model files: safetensors weights, with JSON that says how to rebuild the network."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ..networks import NETWORKS, Network
from ..support.errors import InputError, check_version, require, unknown
from ..support.files import replacing
from ..support.plugins import HOW_TO_SUPPLY, load_plugins

FORMAT_VERSION = 2  # of checkpoints too
FILE_NAME = "model.safetensors"
WEIGHTS = Path(__file__).parent / "weights"
COMPILED = "_orig_mod."
TASK_NOUNS = {"localize": "localizer", "fence": "fence", "meeting": "meeting model"}
OTHER_VERSION = "open it with the version of soundfence that trained it"


@dataclass
class Model:
    name: str  # a key of NETWORKS
    network: Network
    training: dict[str, Any] = field(default_factory=dict)  # its budget and data
    layout: dict[str, Any] | None = None  # for a fence that knows only the array it was trained on
    file: Path | None = None

    def save(self, path: Path) -> None:
        about = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "options": self.network.stored_options(),
            "training": self.training,
            "layout": self.layout,
        }
        # Copies, because safetensors refuses weights that layers share.
        weights = {
            key: value.cpu().contiguous().clone()
            for key, value in self.network.state_dict().items()
        }
        with replacing(path) as partial:
            partial.write_bytes(save(weights, {"soundfence": json.dumps(about)}))

    @property
    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())


def named_as_in(module: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """torch.compile puts a word into the names of weights, whether they are saved or loaded."""
    own = {name.replace(COMPILED, ""): name for name in module.state_dict()}
    return {own.get(name.replace(COMPILED, ""), name): value for name, value in weights.items()}


def added_since(network: nn.Module, version: int, prefix: str = "") -> dict[str, Tensor]:
    """The network's own tensors that a file of an older format version lacks."""
    added = getattr(network, "added_layers", {})
    layers = tuple(f"{layer}." for since in added if since > version for layer in added[since])
    return {
        prefix + name: tensor
        for name, tensor in network.state_dict().items()
        if f"{name.replace(COMPILED, '')}.".startswith(layers)
    }


def load_model(model: str | Path, task: str, changes: Mapping[str, Any] | None = None) -> Model:
    """`model` is "default", the name of a network with no weights, a run folder or a model file."""
    load_plugins()
    if model in NETWORKS and not NETWORKS[str(model)].learns():
        kind = NETWORKS[str(model)]
        loaded = Model(str(model), kind(kind.Options(**changes or {})))
    else:
        loaded = _read(_find(model, task), changes or {})
    found = loaded.network.task
    require(
        found == task, f"{model} is a {TASK_NOUNS[found]}, but this needs a {TASK_NOUNS[task]}."
    )
    loaded.network.eval()
    return loaded


def _find(model: str | Path, task: str) -> Path:
    path = WEIGHTS / f"{task}.safetensors" if model == "default" else Path(model).expanduser()
    if path.is_dir():
        require(
            (path / FILE_NAME).is_file(),
            f"{path} holds no {FILE_NAME}; if its training was stopped, finish it with --resume.",
        )
        return path / FILE_NAME
    if not path.is_file():
        require(model not in NETWORKS, f"{model} must be trained first; then give its run folder.")
        ready = [name for name, kind in NETWORKS.items() if kind.task == task and not kind.learns()]
        raise InputError(
            f"There is no model '{model}'; give a run folder, a model file, "
            f"or one of default, {', '.join(ready)}."
        )
    return path


def _read(path: Path, changes: Mapping[str, Any]) -> Model:
    damaged = InputError(f"{path} is not a soundfence model file, or is damaged.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            require(
                "soundfence" in metadata,
                f"{path} is not a soundfence model file: it holds weights, but does not say "
                "which network they are for.",
            )
            about = json.loads(metadata["soundfence"])
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        check_version(path, about["format_version"], FORMAT_VERSION)
        network = _build(path, about["name"], about["options"], changes)
        model = Model(about["name"], network, about["training"], about["layout"], path)
    except SafetensorError:
        raise _other_kind_of_file(path) or damaged from None
    except (KeyError, TypeError, json.JSONDecodeError):
        raise damaged from None
    try:
        added = added_since(network, about["format_version"])
        network.load_state_dict(added | named_as_in(network, weights))
    except RuntimeError:
        require(not changes, f"The weights in {path} do not fit the model options {dict(changes)}.")
        raise InputError(
            f"The weights in {path} do not fit the network '{model.name}' as it is here; "
            f"{OTHER_VERSION}, unless the file is damaged."
        ) from None
    return model


def _build(path: Path, name: str, options: dict[str, Any], changes: Mapping[str, Any]) -> Network:
    require(
        name in NETWORKS,
        f"{path} needs the network '{name}', which is not among {', '.join(NETWORKS)}. "
        f"{HOW_TO_SUPPLY} Otherwise {OTHER_VERSION}.",
    )
    kind = NETWORKS[name]
    known = [option.name for option in dataclasses.fields(kind.Options)]
    for option in changes.keys() - known:
        raise unknown(f"{name} option", option, known)
    if missing := sorted(set(options) - set(known)):
        raise InputError(
            f"{path} needs a '{name}' with the option {', '.join(map(repr, missing))}, which this "
            f"one lacks; {OTHER_VERSION}."
        )
    return kind(kind.Options(**{**options, **changes}))


def _other_kind_of_file(path: Path) -> InputError | None:
    """For the files that are found beside a model, and taken for one."""
    if path.suffix.lower() in (".ckpt", ".pt", ".pth"):
        return InputError(
            f"{path} is a PyTorch checkpoint, not a model file; give the run's folder or its "
            f"{FILE_NAME}. If its training was stopped, finish it with --resume."
        )
    if path.suffix.lower() == ".onnx":
        return InputError(
            f"{path} is an ONNX export, for use outside soundfence; give the run folder or the "
            "model file that it was exported from."
        )
    return None
