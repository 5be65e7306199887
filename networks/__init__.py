"""Plain torch modules. A new network takes one file and one line in NETWORKS."""

from .beam_fence import BeamFence
from .conv_tasnet import ConvTasNet
from .ddess import DDESS
from .e2esl import E2ESL
from .fencing import FenceNetwork
from .fixed_fences import Mixture, OracleBinary, OracleWiener, Superdirective
from .locating import LocalizerNetwork
from .network import Network
from .pair_map import PairMap
from .srp_phat import LoudestNode, RoomCentre, SrpPhat

NETWORKS: dict[str, type[Network]] = {
    "pair-map": PairMap,
    "e2esl": E2ESL,
    "srp-phat": SrpPhat,
    "loudest-node": LoudestNode,
    "room-centre": RoomCentre,
    "beam-fence": BeamFence,
    "ddess": DDESS,
    "conv-tasnet": ConvTasNet,
    "mixture": Mixture,
    "superdirective": Superdirective,
    "oracle-binary": OracleBinary,
    "oracle-wiener": OracleWiener,
}

__all__ = ["NETWORKS", "FenceNetwork", "LocalizerNetwork", "Network"]
