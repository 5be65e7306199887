"""PESQ and STOI of one clip. NaN where the clean signal is too short or too empty to score.

The processes that run these import this file, and so it needs no torch.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from pesq import PesqError, pesq
from pystoi import stoi

from ..acoustics import SAMPLE_RATE

PIECE_SECONDS = 20  # PESQ overruns its buffers on long clips
LOWEST_RAW = -0.5
# ITU-T P.862.1: MOS-LQO = FLOOR + SPAN / (1 + exp(OFFSET - SLOPE × raw))
FLOOR, SPAN, OFFSET, SLOPE = 0.999, 4.0, 4.6607, 1.4945
LOWEST_MOS = FLOOR + SPAN / (1 + math.exp(OFFSET - SLOPE * LOWEST_RAW))


def raw_pesq(mos: float) -> float:
    """The score before P.862.1 has mapped it."""
    if mos <= LOWEST_MOS:
        return LOWEST_RAW
    return (OFFSET - math.log(SPAN / (mos - FLOOR) - 1)) / SLOPE


def narrow_band_pesq(clean: np.ndarray, heard: np.ndarray) -> float:
    return _pesq_in_pieces(clean, heard, "nb")


def wide_band_pesq(clean: np.ndarray, heard: np.ndarray) -> float:
    return _pesq_in_pieces(clean, heard, "wb")


def stoi_score(clean: np.ndarray, heard: np.ndarray) -> float:
    return _or_lowest(_stoi, clean, heard, lowest=0.0)


def _or_lowest(
    measure: Callable[..., float], clean: np.ndarray, heard: np.ndarray, lowest: float
) -> float:
    """If a perfect output could be scored and this one cannot, it is muted or broken."""
    score = measure(clean, heard) if heard.any() and np.isfinite(heard).all() else math.nan
    return lowest if math.isnan(score) and not math.isnan(measure(clean, clean)) else score


def _pesq_in_pieces(clean: np.ndarray, heard: np.ndarray, mode: str) -> float:
    count = math.ceil(len(clean) / (PIECE_SECONDS * SAMPLE_RATE))
    pieces = zip(np.array_split(clean, count), np.array_split(heard, count), strict=True)
    scores = [_or_lowest(partial(_pesq, mode=mode), *piece, LOWEST_MOS) for piece in pieces]
    scored = [score for score in scores if not math.isnan(score)]
    return float(np.mean(scored)) if scored else math.nan


def _pesq(clean: np.ndarray, heard: np.ndarray, mode: str) -> float:
    try:
        return pesq(SAMPLE_RATE, clean, heard, mode) if clean.any() else math.nan
    except (PesqError, ValueError):
        return math.nan


def _stoi(clean: np.ndarray, heard: np.ndarray) -> float:
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            return float(stoi(clean, heard, SAMPLE_RATE))
        except (RuntimeWarning, ValueError):
            return math.nan
