"""The places that a recording's speech comes from, by its fingerprints, and whose they are.

A seat is a place that speech keeps coming from. Speech that comes from no seat for long is taken
to be a walker's, and so are the seats that the walker leaves or reaches while talking.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # it loads each part on first use, which spares the other commands

from ..acoustics.turns import turns_of
from .fingerprints import WINDOW, Fingerprints

FRESH, RANGE_DB = 0.03, 35.0  # a window is quiet with fewer fresh bins, or this far under the loud
MOST_RECORDING = 0.6  # of the most microphones that ever do, for a window to help find seats
CHUNK = 256  # windows that are clustered at once
TIGHT = 0.6  # of the likeness of neighbouring windows, holds the first clusters together
# Likenesses of two places, where 1 is that of a place with itself. These are tried in turn, after
# the fingerprints' own, when there are known to be more people.
STRICTER = (0.6, 0.7, 0.8, 0.9)
LIKE_A_WALKER = 0.2  # the likeness of any seat to the walker, who has no fingerprint
PURE = 0.75  # of the strengths of all seats in a window
HEARD = 0.4  # the strength at which a seat explains a window; 1 is usual when it speaks alone
MIXED = 0.6  # a cluster of which others explain this share is two people speaking at once
NOBODY = -1
VOICED_QUANTILE, VOICED_DB = 0.9, 2.8  # of a place's windows; less is a noise, not a person
ROUNDS = 2  # of finding the seats' pure windows, and their centres from those
FEWEST_WINDOWS, SENTENCE_WINDOWS = 3, 5  # in a row, make a seat: of a cluster, or of none
# A seat's windows that are so far apart keep this much of the likeness of neighbours.
LASTING_LAGS, LASTING, FEWEST_PAIRS = range(3, 9), 0.66, 2
SETTLED_WINDOWS, SETTLED_LASTING = 20, 0.5  # less is asked of a seat with so many
FAINTEST = 0.6  # of the usual likeness of neighbours, is the least that counts
WALK_WINDOWS, WALK_LIKENESS = 6, 0.25  # make a walk; the latter is a share of the usual likeness
PASSING_WINDOWS, PASSING_SHARE = 16, 0.3  # a seat with fewer, so many beside a walk, is on its path
STEPPING_WINDOWS = 3  # between a seat and a walk


@dataclass
class Seating:
    # [seat, window or part of one]: about 1 where it speaks alone, and 0 where it is silent
    strengths: np.ndarray
    walking: np.ndarray  # [window]: where speech comes from no seat for long
    people: np.ndarray  # [seat + 1]: whose each seat is, from 0, or NOBODY; last the walker
    babble: bool = False  # whether they all talk at once, so that the strengths are only a hint

    def strengths_in(self, windows: slice) -> np.ndarray:
        """[seat, frame]"""
        parts = self.strengths.shape[1] // len(self.walking)
        own = self.strengths[:, parts * windows.start : parts * windows.stop]
        return np.repeat(own, WINDOW // parts, axis=1)

    @property
    def count(self) -> int:
        return int(self.people.max()) + 1


def find_seats(
    fingerprints: Fingerprints, mics: np.ndarray, same_place: float, count: int | None = None
) -> Seating:
    """`mics` [window]: how many microphones record. `count`: of the people, if known.

    `same_place` is the `Fingerprinter`'s.
    """
    prints, fresh, power, voicing = fingerprints
    sounding = fresh > FRESH
    if sounding.any():
        sounding &= power > np.quantile(power[sounding], 0.9) * 10 ** (-RANGE_DB / 10)
    windows = _Windows(prints, sounding, mics)
    for likeness in (same_place, *STRICTER):
        centres = windows.seats(likeness)
        seating = windows.seating(centres, voicing)
        if count is None or seating.count >= count:
            break
    return seating if count is None else _at_most(count, seating, centres)


class _Windows:
    def __init__(self, prints: np.ndarray, sounding: np.ndarray, mics: np.ndarray) -> None:
        self.prints, self.sounding = prints, sounding
        self.usable = sounding & (mics >= MOST_RECORDING * mics.max())
        # [window]: a fingerprint of only some pairs is so many times less like its seat's
        pairs = mics * (mics - 1)
        self.shortfall = np.sqrt(pairs.max() / pairs.clip(1)) * (pairs > 0)
        # [window]: its likeness to the one that is so many later
        self.lagged = {
            lag: np.einsum("wd,wd->w", prints[:-lag], prints[lag:]) for lag in (1, *LASTING_LAGS)
        }
        self.steps = self.lagged[1]
        self.usual = self._usual_step(self.usable)

    def _usual_step(self, members: np.ndarray) -> float:
        steps = self.steps[members[:-1] & members[1:]]
        return max(float(np.median(steps)), 0.05) if len(steps) else 1.0

    def seats(self, same_place: float) -> np.ndarray:
        """[seat, SIZE]: the mean fingerprint of each."""
        groups: list[np.ndarray] = []
        usable = np.flatnonzero(self.usable)
        for chunk in np.array_split(usable, 1 + len(usable) // CHUNK):
            groups = self._merged(groups + self._clusters(chunk, same_place), same_place)
            groups = [group for group in groups if len(group) > 1]
        groups = self._unmixed([group for group in groups if self._lasts(group)])
        for _ in range(ROUNDS):
            strengths = self.strengths(self._centres(groups)) * self.usable
            labels = self._pure_seats(strengths)
            groups = [
                np.flatnonzero(labels == seat)
                for seat, heard in enumerate(strengths > HEARD)
                if seat in labels
                and _runs(heard, FEWEST_WINDOWS).any()
                and self._lasts(np.flatnonzero(heard))
            ]
            groups = self._merged(groups + self._overlooked(groups), same_place)
        return self._centres(groups)

    def _overlooked(self, groups: list[np.ndarray]) -> list[np.ndarray]:
        """Sentences from no seat so far. In noise, their vowels and consonants cluster apart."""
        stray = self.usable & (self.strengths(self._centres(groups)).sum(0) < HEARD)
        runs = turns_of(_runs(_closed(stray), SENTENCE_WINDOWS), 1)
        sentences = [start + np.flatnonzero(stray[start:end]) for start, end in runs]
        return list(filter(self._lasts, sentences))

    def _clusters(self, chunk: np.ndarray, same_place: float) -> list[np.ndarray]:
        if len(chunk) < 2:
            return []
        distances = 1 - self.prints[chunk] @ self.prints[chunk].T
        tree = scipy.cluster.hierarchy.linkage(
            distances[np.triu_indices(len(chunk), 1)].clip(0), "average"
        )
        labels = scipy.cluster.hierarchy.fcluster(
            tree, 1 - max(TIGHT, same_place) * self.usual, "distance"
        )
        return [chunk[labels == label] for label in np.unique(labels)]

    def _centres(self, groups: list[np.ndarray]) -> np.ndarray:
        centres = [self.prints[group].mean(0) for group in groups]
        return np.reshape(centres, (len(groups), self.prints.shape[1])).astype(np.float32)

    def _likeness(self, groups: list[np.ndarray]) -> np.ndarray:
        """[group, group]: the mean dot product across two groups, over that within them."""
        centres, sizes = self._centres(groups), np.array([len(group) for group in groups])
        return _cosines(self._without_selves(centres @ centres.T, sizes))

    def _without_selves(self, products: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """A lone window has no other, so every group is given one pair of the usual likeness."""
        within = (sizes**2 * products.diagonal() - sizes + self.usual) / (sizes**2 - sizes + 1)
        return products + np.diag(within.clip(0.01) - products.diagonal())

    def _merged(self, groups: list[np.ndarray], same_place: float) -> list[np.ndarray]:
        """Joins the likest two, until all are different places."""
        groups, centres = list(groups), self._centres(groups)
        products = centres @ centres.T
        shortfalls = np.array([self.shortfall[group].mean() for group in groups]).clip(1)
        while len(groups) > 1:
            sizes = np.array([len(group) for group in groups], float)
            likeness = np.triu(_cosines(self._without_selves(products, sizes)), 1)
            # A place that fewer microphones heard is less like itself as all of them hear it.
            ratios = shortfalls[:, None] / shortfalls
            likeness *= np.maximum(ratios, ratios.T)
            kept, gone = np.unravel_index(likeness.argmax(), likeness.shape)
            if likeness[kept, gone] < same_place:
                break
            shares = sizes[[kept, gone]] / sizes[[kept, gone]].sum()
            products[kept] = shares @ products[[kept, gone]]
            products[:, kept] = products[:, [kept, gone]] @ shares
            products = np.delete(np.delete(products, gone, 0), gone, 1)
            shortfalls[kept] = shares @ shortfalls[[kept, gone]]
            shortfalls = np.delete(shortfalls, gone)
            groups[kept] = np.union1d(groups[kept], groups.pop(gone))
        return groups

    def _lasts(self, group: np.ndarray) -> bool:
        """Whether windows a second or two apart are nearly as alike as neighbours are."""
        pairs = [(group[np.isin(group + lag, group)], lag) for lag in LASTING_LAGS]
        likeness = np.concatenate([self.lagged[lag][earlier] for earlier, lag in pairs])
        if len(likeness) < FEWEST_PAIRS:
            return False
        neighbours = self._usual_step(np.isin(np.arange(len(self.prints)), group))
        least = LASTING if len(group) < SETTLED_WINDOWS else SETTLED_LASTING
        return likeness.mean() > least * max(neighbours, FAINTEST * self.usual)

    def _unmixed(self, groups: list[np.ndarray]) -> list[np.ndarray]:
        """Without those that are the sum of others."""
        likeness, kept = self._likeness(groups), list(range(len(groups)))
        while len(kept) > 2:
            among = likeness[np.ix_(kept, kept)]
            others = among - np.eye(len(kept))
            parts = _non_negative_fit(among, others, allowed=others > 0)
            explained = (parts * others).sum(0)
            if explained.max() < MIXED:
                break
            kept.pop(explained.argmax())
        return [groups[place] for place in kept]

    def strengths(self, centres: np.ndarray) -> np.ndarray:
        """[seat, window]: each fingerprint as a sum of the seats'."""
        products = centres @ self.prints.T * self.shortfall
        return _non_negative_fit(centres @ centres.T, products, self.sounding)

    def _pure_seats(self, strengths: np.ndarray) -> np.ndarray:
        """[window]: the seat that speaks alone, or -1."""
        pure = (strengths > PURE * strengths.sum(0)) & (strengths > HEARD)
        return np.arange(1, len(pure) + 1) @ pure - 1

    def seating(self, centres: np.ndarray, voicing: np.ndarray) -> Seating:
        strengths = self.strengths(centres)
        walking = self._walking(strengths)
        labels = np.where(walking, len(centres), self._pure_seats(strengths))
        people = np.arange(len(centres) + 1)
        has_voice = np.array([_has_voice(voicing[labels == seat]) for seat in people])
        walking &= has_voice[-1]
        people[:-1][_walkers_seats(strengths > HEARD, walking)] = people[-1]
        return Seating(strengths, walking, _renumbered(np.where(has_voice, people, NOBODY)))

    def _walking(self, strengths: np.ndarray) -> np.ndarray:
        """[window]: long runs of sound from no seat, each of whose windows is like the next."""
        stray = self.usable & (strengths.sum(0) < HEARD)
        runs = _closed(stray)
        long = _runs(runs, WALK_WINDOWS) & stray
        is_walk = long.any() and self._usual_step(long) > WALK_LIKENESS * self.usual
        return stray & _runs(runs, FEWEST_WINDOWS) & is_walk


def _has_voice(voicing: np.ndarray) -> bool:
    return bool(len(voicing) and np.quantile(voicing, VOICED_QUANTILE) > VOICED_DB)


def _renumbered(people: np.ndarray) -> np.ndarray:
    """From 0, without gaps."""
    return np.where(
        people == NOBODY, NOBODY, np.unique(people[people != NOBODY]).searchsorted(people)
    )


def _walkers_seats(heard: np.ndarray, walking: np.ndarray) -> np.ndarray:
    """[seat]: those that the walker passes, and those at the two ends of a change of seats.

    heard [seat, window]. In a change, one seat is last heard as a walk begins, and another is
    first heard as it ends.
    """
    near_walk = scipy.ndimage.binary_dilation(walking, iterations=STEPPING_WINDOWS)
    amounts = heard.sum(1)
    theirs = (amounts < PASSING_WINDOWS) & ((heard & near_walk).sum(1) > PASSING_SHARE * amounts)
    first, last = heard.argmax(1), heard.shape[1] - heard[:, ::-1].argmax(1)
    for start, end in turns_of(near_walk, 1):
        left = abs(last - start - STEPPING_WINDOWS) <= STEPPING_WINDOWS
        reached = abs(first - end + STEPPING_WINDOWS) <= STEPPING_WINDOWS
        if left.any() and reached.any():
            theirs |= left | reached
    return theirs


def _closed(marked: np.ndarray) -> np.ndarray:
    """[window], with the gaps between words filled in."""
    return scipy.ndimage.binary_closing(marked, np.ones(3)) | marked


def _runs(marked: np.ndarray, length: int) -> np.ndarray:
    """[window]: the marks that lie in a run of at least that length."""
    return scipy.ndimage.binary_opening(marked, np.ones(length))


def _cosines(products: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(products.diagonal())
    return products / lengths / lengths[:, None]


def _non_negative_fit(products: np.ndarray, targets: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """[part, target]: least squares by coordinate descent, for all targets at once.

    products [part, part] and targets [part, target] are dot products with the parts.
    """
    amounts, allowed = np.zeros(targets.shape), np.broadcast_to(allowed, targets.shape)
    for part in 10 * list(range(len(products))):
        step = (targets[part] - products[part] @ amounts) / products[part, part]
        amounts[part] = (amounts[part] + step).clip(0) * allowed[part]
    return amounts


def _at_most(count: int, seating: Seating, centres: np.ndarray) -> Seating:
    """Keeps the people who speak most. Each other seat goes to the owner of the likest."""
    amounts = np.append((seating.strengths > HEARD).sum(1), seating.walking.sum())
    present = seating.people != NOBODY
    kept = np.argsort(-np.bincount(seating.people[present], amounts[present]))[:count]
    likeness = np.pad(_cosines(centres @ centres.T), (0, 1), constant_values=LIKE_A_WALKER)
    stays, people = np.isin(seating.people, kept), seating.people.copy()
    for seat in np.flatnonzero(present & ~stays):
        people[seat] = seating.people[stays][likeness[seat, stays].argmax()]
    return Seating(seating.strengths, seating.walking, _renumbered(people))
