"""Our rooms and pyroomacoustics' against measured ones, each given the measured room's T60s."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyroomacoustics as pra
import soundfile
from matplotlib.figure import Figure
from outside import DECHORATE_SOURCE

from soundfence.acoustics import SAMPLE_RATE, SPEED_OF_SOUND, Layout
from soundfence.acoustics.audio import resample
from soundfence.simulators import room_impulse_responses
from soundfence.simulators.measures import (
    direct_to_reverberant_db,
    echo_density,
    measure_noisy_t60,
    octave_band,
)
from soundfence.support.tables import read_positions

PICTURE = Path(__file__).parents[1] / "docs" / "rooms.png"
OCTAVES = (250, 500, 1000, 2000, 4000)
SCATTERING = 0.2
DENSITY_MS = (10, 30, 60)  # after the direct sound
SEARCH_SECONDS = 0.001  # to either side of where the direct sound should be
PEER_DELAY = pra.constants.get("frac_delay_length") // 2


def _measured(real: Path) -> Iterator[tuple[str, Layout, np.ndarray, np.ndarray, int]]:
    """A name, the layout, the sources, their responses [path, tap], and the sample rate."""
    epfl, dechorate = real / "epfl_room_rirs", real / "dechorate"
    rows = read_positions(epfl / "sources.csv")
    for name, files, sources in (
        ("EPFL", [epfl / row.fields["file"] for row in rows], [row.position for row in rows]),
        ("dEchorate", [dechorate / "rir.wav"], [DECHORATE_SOURCE]),
    ):
        rate = soundfile.info(files[0]).samplerate
        taps, kept = (
            np.concatenate([soundfile.read(file)[0].T for file in files]),
            min(rate, SAMPLE_RATE),
        )
        layout = Layout.from_file(files[0].with_name("layout.yaml"))
        yield name, layout, np.array(sources), resample(taps, rate, kept), kept


def _t60s(responses: np.ndarray, rate: int) -> dict[int, float]:
    return {
        hz: float(
            np.nanmedian([measure_noisy_t60(octave_band(h, rate, hz), rate) for h in responses])
        )
        for hz in OCTAVES
        if hz < rate / 2
    }


def _peer(layout: Layout, sources: np.ndarray, t60s: dict[int, float], rate: int) -> np.ndarray:
    """Its ray tracer, with walls from Eyring's formula."""
    pra.random.seed(0)
    area = 2 * (layout.room.prod() / layout.room).sum()
    absorption = [1 - np.exp(-0.161 * layout.room.prod() / area / t60) for t60 in t60s.values()]
    material = pra.Material({"coeffs": absorption, "center_freqs": list(t60s)}, SCATTERING)
    room = pra.ShoeBox(layout.room, rate, materials=material, max_order=3, ray_tracing=True)
    for source in sources:
        room.add_source(source)
    room.add_microphone_array(layout.mics.T)
    room.compute_rir()
    made = [of_mic[source][PEER_DELAY:] for source in range(len(sources)) for of_mic in room.rir]
    return np.array([np.pad(one, (0, max(map(len, made)) - len(one))) for one in made])


def _arrivals(responses: np.ndarray, metres: np.ndarray, rate: int, speed: float) -> np.ndarray:
    """The direct sounds' samples, allowing for a latency that all of them share."""
    expected, sizes = np.rint(metres / speed * rate).astype(int), np.abs(responses)
    onsets = (sizes > 0.2 * sizes.max(1, keepdims=True)).argmax(1)
    reach = round(SEARCH_SECONDS * rate)
    first = expected + int(np.median(onsets - expected)) - reach
    return np.array(
        [at + size[at : at + 2 * reach].argmax() for at, size in zip(first, sizes, strict=True)]
    )


def _figures(
    responses: np.ndarray, arrivals: np.ndarray, metres: np.ndarray, rate: int
) -> dict[str, Any]:
    paths = list(zip(responses, arrivals, strict=True))
    ratios = np.array([direct_to_reverberant_db(h, rate, at) for h, at in paths])
    later = np.array(DENSITY_MS) * rate // 1000
    densities = np.mean(
        [echo_density(h[: at + 2 * later[-1]], rate)[at + later] for h, at in paths], 0
    )
    return {
        "Direct to reverberant (dB)": f"{ratios.mean():.1f}",
        "Its spread beyond distance (dB)": f"{(ratios + 20 * np.log10(metres)).std():.1f}",
        "T60 by octave from 250 Hz (s)": ", ".join(
            f"{t:.2f}" for t in _t60s(responses, rate).values()
        ),
        "Echo density after 10, 30, 60 ms": ", ".join(f"{one:.2f}" for one in densities),
    }


def _furnished(
    room: np.ndarray, speakers: np.ndarray, mics: np.ndarray, t60s: dict[int, float], rate: int
) -> np.ndarray:
    """[turn, loudspeaker, mic, tap]: first they face the microphones, and then turn by 45° each."""
    ahead = np.angle((mics.mean(0) - speakers) @ [1, 1j, 0], deg=True)
    more = {"seconds": 1, "scattering": SCATTERING, "directivity": "loudspeaker"}
    return np.array(
        [
            room_impulse_responses(
                room, speakers, mics, t60s, rate, facing=ahead + turn, **more
            ).numpy()
            for turn in range(0, 360, 45)
        ]
    )


def _draw(plot: Any, response: np.ndarray, rate: int) -> None:
    shown = np.pad(response, (0, rate))[: rate * 6 // 10]
    shown = shown / np.linalg.norm(shown) + 1e-9 * np.random.default_rng(0).random(len(shown))
    plot.specgram(shown, rate // 62, rate, noverlap=rate // 80, vmin=-135, vmax=-60)


def against_measured_rooms(_: Path, real: Path) -> list[dict[str, Any]]:
    rows, figure = [], Figure((12, 5), layout="constrained")
    for plots, site in zip(figure.subplots(2, 4), _measured(real), strict=True):
        name, layout, sources, measured, rate = site
        t60s, room = _t60s(measured, rate), layout.room
        if name == "EPFL":  # what its layout calls microphones were the loudspeakers
            turned = _furnished(room, layout.mics, sources, t60s, rate).swapaxes(1, 2)
        else:
            turned = _furnished(room, sources, layout.mics, t60s, rate)
        bare = room_impulse_responses(room, sources, layout.mics, t60s[1000], rate, seconds=1)
        kinds = {
            "measured": measured,
            "furnished": turned[0].reshape(-1, rate),
            "bare": bare.flatten(0, 1).numpy(),
            "pyroomacoustics": _peer(layout, sources, t60s, rate),
            "furnished, facing anywhere": turned.reshape(-1, rate),
        }
        distances = np.linalg.norm(sources[:, None] - layout.mics, axis=-1)
        for plot, (kind, responses) in zip_longest(plots, kinds.items()):
            metres = np.resize(distances, len(responses))
            speed = layout.speed_of_sound if kind == "measured" else SPEED_OF_SOUND
            arrivals = _arrivals(responses, metres, rate, speed)
            rows.append(
                {"Room": name, "Responses": kind, **_figures(responses, arrivals, metres, rate)}
            )
            if plot:
                _draw(plot, responses[0, max(arrivals[0] - rate // 50, 0) :], rate)
                plot.set(title=f"{name}, {kind}", xlabel="s")
        plots[0].set_ylabel("Hz")
    figure.savefig(PICTURE, dpi=70)
    return rows
