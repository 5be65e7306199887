"""Plain torch modules, and all the names that it takes to write another."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..acoustics.arrays import FenceExample, FenceInput
from ..acoustics.stft import istft, stft
from ..support.errors import require
from ..support.plugins import register
from .beam_fence import BeamFence
from .conv_tasnet import ConvTasNet
from .correlation import at_lags
from .ddess import DDESS
from .e2esl import E2ESL
from .fencing import FenceNetwork, Separation, error_db, masked
from .fixed_fences import Mixture, OracleBinary, OracleWiener, Superdirective
from .locating import (
    LocalizationExample,
    LocalizerNetwork,
    Location,
    Nodes,
    Talkers,
    from_position,
    from_scores,
    heatmap_loss,
    travel_times,
)
from .meetings import MeetingExample, MeetingNetwork, NearestMic, OracleMasks, Voices, WpeAuxIva
from .network import Network
from .pair_map import PairMap
from .peel_off import PeelOff
from .srp_phat import LoudestNode, RoomCentre, SrpPhat
from .streaming import Streamer
from .two_step import Tdoa, Triangulation

NETWORKS: dict[str, type[Network]] = {
    "pair-map": PairMap,
    "e2esl": E2ESL,
    "srp-phat": SrpPhat,
    "tdoa": Tdoa,
    "triangulation": Triangulation,
    "peel-off": PeelOff,
    "loudest-node": LoudestNode,
    "room-centre": RoomCentre,
    "beam-fence": BeamFence,
    "ddess": DDESS,
    "conv-tasnet": ConvTasNet,
    "mixture": Mixture,
    "superdirective": Superdirective,
    "oracle-binary": OracleBinary,
    "oracle-wiener": OracleWiener,
    "nearest-mic": NearestMic,
    "wpe-auxiva": WpeAuxIva,
    "oracle-masks": OracleMasks,
}
# Of each network that `register_network` has added. The others' are in configs/recipes.yaml.
RECIPES: dict[str, Mapping[str, Any]] = {}
RECIPE_SECTIONS = ("data", "simulator", "optim", "trainer")
# A recipe must not change the scenes that networks are compared on. These keys leave them alone.
TRAINING_KEYS = {
    "data": ("batch_size", "group_size", "train_nodes", "train_scenes", "train_seconds", "workers"),
    "simulator": ("train_length", "train_oversample"),
}
SCORING_LIMITS = ("limit_val_batches", "limit_test_batches")
Kind = TypeVar("Kind", bound=type[Network])


def register_network(name: str, recipe: Mapping[str, Any] | None = None) -> Callable[[Kind], Kind]:
    """A class decorator. `model.name=NAME` then chooses the network.

    It trains by its `recipe`, such as {"optim": {"lr": 0.01}}, unless a config says otherwise.
    """
    require(isinstance(name, str), 'Give the network a name: @register_network("my-network").')
    for section, keys in (recipe or {}).items():
        require(
            section in RECIPE_SECTIONS and isinstance(keys, dict),
            f"A recipe holds a dict for any of {', '.join(RECIPE_SECTIONS)}, not '{section}'.",
        )
        for key in keys:
            require(
                key in TRAINING_KEYS.get(section, keys) and key not in SCORING_LIMITS,
                f"A recipe sets only how its network trains; {section}.{key} belongs in a config, "
                "where it holds for all the networks that are compared.",
            )

    def decorate(kind: Kind) -> Kind:
        require(
            isinstance(kind, type)
            and issubclass(kind, LocalizerNetwork | FenceNetwork | MeetingNetwork),
            f"'{name}' must be a subclass of LocalizerNetwork, FenceNetwork or MeetingNetwork.",
        )
        kind.check_definition()
        register(NETWORKS, "network", name, kind)
        RECIPES[name] = recipe or {}
        return kind

    return decorate


__all__ = [
    "NETWORKS",
    "FenceExample",
    "FenceInput",
    "FenceNetwork",
    "LocalizationExample",
    "LocalizerNetwork",
    "Location",
    "MeetingExample",
    "MeetingNetwork",
    "Network",
    "Nodes",
    "Separation",
    "Streamer",
    "Talkers",
    "Voices",
    "at_lags",
    "error_db",
    "from_position",
    "from_scores",
    "heatmap_loss",
    "istft",
    "masked",
    "register_network",
    "stft",
    "travel_times",
]
