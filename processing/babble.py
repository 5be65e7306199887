"""The seats of people who all talk at once, so that no quarter second is one person's.

A shorter window is still mostly one person's. Its fingerprint is too noisy to count people by,
but enough to share the windows out among a known number.
"""

import numpy as np

from .fingerprints import Fingerprints
from .seats import FRESH, NOBODY, Seating

BABBLE_PARTS = 8  # of a window
STARTS, ROUNDS = 20, 15  # of k-means
MOST_PRINTS = 2000  # that it is fitted to


def seats_in_babble(fingerprints: Fingerprints, count: int, known: np.ndarray) -> Seating | None:
    """None if there is too little sound. known [talker, SIZE]: of those who were located."""
    prints, sounding = fingerprints.prints, fingerprints.fresh > FRESH
    if sounding.sum() < BABBLE_PARTS * count:
        return None
    centres = known[:count]
    if len(centres) < count:
        rows = np.flatnonzero(sounding)[:: 1 + sounding.sum() // MOST_PRINTS]
        rng = np.random.default_rng(0)
        fits = [_k_means(prints[rows], fingerprints.fresh[rows], count, rng) for _ in range(STARTS)]
        _, centres = max(fits, key=lambda fit: fit[0])
    strengths = ((centres @ prints.T).argmax(0) == np.arange(count)[:, None]) & sounding
    return Seating(
        strengths.astype(float),
        np.zeros(len(prints) // BABBLE_PARTS, bool),
        np.r_[:count, NOBODY],
        babble=True,
    )


def _k_means(
    prints: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """By cosine. Returns how well the centres fit, and the centres."""
    centres = prints[rng.choice(len(prints), count, replace=False, p=weights / weights.sum())]
    for _ in range(ROUNDS):
        members = (centres @ prints.T).argmax(0) == np.arange(count)[:, None]
        centres = (members * weights).astype(np.float32) @ prints
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12
    return float((centres @ prints.T).max(0) @ weights), centres
