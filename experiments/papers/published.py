"""The two papers' own figures. They come from other speech and other code than ours."""

from typing import Any

# Gong, Liu and Zhang, Table III: MAE in metres by node count, on TIMIT. Columns follow E2ESL_ROOMS.
E2ESL_ROOMS = ("5x6", "7x8", "5x8", "6x6", "6x9", "all")
E2ESL_MAE = {
    20: (0.2735, 0.3327, 0.3437, 0.2887, 0.4075, 0.3292),
    21: (0.2703, 0.3337, 0.3320, 0.2736, 0.3837, 0.3186),
    22: (0.2575, 0.3123, 0.3258, 0.2685, 0.3738, 0.3075),
    23: (0.2567, 0.3187, 0.3174, 0.2572, 0.3577, 0.3015),
    24: (0.2487, 0.3120, 0.3167, 0.2519, 0.3432, 0.2945),
    25: (0.2454, 0.3073, 0.3024, 0.2467, 0.3391, 0.2881),
    26: (0.2336, 0.3012, 0.2986, 0.2413, 0.3357, 0.2820),
    27: (0.2221, 0.2917, 0.2907, 0.2360, 0.3278, 0.2736),
    28: (0.2221, 0.2857, 0.2831, 0.2350, 0.3227, 0.2697),
    29: (0.2208, 0.2873, 0.2804, 0.2282, 0.3168, 0.2667),
    30: (0.2271, 0.2838, 0.2785, 0.2292, 0.3127, 0.2662),
}

# Their Table IV: the first room, by the number of cells.
E2ESL_CELLS = {
    225: {"mae_m": 0.2271, "accuracy": 0.5244},
    100: {"mae_m": 0.2828, "accuracy": 0.6225},
    64: {"mae_m": 0.3285, "accuracy": 0.7001},
}

# Fait and Ben-Reuven's poster, on TIMIT. Its PESQ is the raw narrow-band score.
POSTER = {
    "DDESS": {"segsnr_db": 13.69, "attenuation_db": 12.38, "pesq_raw": 3.0},
    "Conv-TasNet": {"segsnr_db": 9.12, "attenuation_db": 3.46, "pesq_raw": 0.8},
}


def beside_table_iii(result: dict[str, Any]) -> list[dict[str, Any]]:
    """One node count's result on localize/paper, room by room, beside the paper's."""
    ours = {**result["rooms"], "all": result}
    return [
        {"nodes": result["nodes"], "room": room}
        | {key: ours[room][key] for key in ("mae_m", "mae_m_ci")}
        | {"published_mae_m": e2esl_curve(room).get(result["nodes"])}
        for room in E2ESL_ROOMS
        if room in ours
    ]


def e2esl_curve(room: str) -> dict[int, float]:
    return {nodes: row[E2ESL_ROOMS.index(room)] for nodes, row in E2ESL_MAE.items()}
