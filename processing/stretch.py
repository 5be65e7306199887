"""One stretch of a meeting, from a rough guess of who speaks when to turns and tracks."""

from collections.abc import Iterator

import numpy as np
import scipy  # it loads each part on first use, which spares the other commands
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..acoustics import SAMPLE_RATE
from ..acoustics.spectrogram import (
    BIN_HZ,
    FRAME_RATE,
    OVERLAP,
    analyse,
    bins_between,
    hop_at,
    synthesize,
)
from ..acoustics.turns import joined, speaking, turns_of
from .beamforming import arrivals, delay_and_sum
from .covariance import TINY, covariance, mean_power
from .dereverberation import dereverberate, in_bands
from .fingerprints import WINDOW, background, freshness
from .masks import SpatialMixture
from .seats import HEARD
from .separation import Separator
from .steady_gain import steadying_gains

TELLING_BINS = bins_between(100, 3500)  # decide who speaks when
ROUNDS, BABBLE_ROUNDS, OTHER_BINS_ROUNDS, BINS_AT_ONCE = 4, 12, 2, 64
PURITY_POWER = 4  # the first masks come from frames in which one seat has nearly all the strength
REST_WEIGHT, LEAST_GUESS = 0.2, 0.001  # the first is beside the seats' strengths
OVERLAP_WORTH = 0.3  # of a frame in which another speaks too, for locating
# A frame is a talker's if they have this share of its bins beyond chance, within this range of
# their usual level, or if their sound begins in this share. A turn needs a moment with more.
SPEAKING_SHARE, SPEAKING_RANGE_DB, FRESH_SHARE, SURE_SHARE = 0.05, 34.0, 0.03, 0.06
OVER_NOISE = 2.5  # times the background; a quieter bin may be noise alone
NOISE_LEFT = 0.25  # in a clip to locate; the localizer is misled by bins that are cut out
CHANCE_SHARE = 0.8  # over the number of microphones, is the share that noise may give a talker
SMOOTHED_FRAMES, PAUSE_SECONDS, SHORTEST_TURN = 3, 0.42, 0.12
REST_SHARE = 0.35  # of a frame's fresh bins, for sound that is from no seat
WALK_REACH = 2.0  # seconds; sound from no seat that is this near a walk is the walker's
TRACK_MARGINS = (-0.08, 0.13)  # seconds round a turn, for its soft start and its last echoes
CLEAR = 0.3  # of the clearest microphone; the earliest such sets a track's time


class Stretch:
    """Once it has done its `listen`, its sources are the seats, and last the rest of the sound.

    `speaking` [source, frame] then holds their turns, and `stray` [frame] those of nobody.
    """

    def __init__(self, audio: np.ndarray, rate: int) -> None:
        """audio [mic, sample], at a `working_rate`."""
        centred = torch.from_numpy(audio - audio.mean(1, keepdims=True))
        self.rate, self.samples, self.level = rate, audio.shape[1], float(centred.std()) + TINY
        self.heard = analyse(centred.div_(self.level), rate)
        self.heard *= steadying_gains(self.heard)
        self.dry = dereverberate(self.heard)
        self.frames = self.heard.shape[2]
        power = torch.cat([mean_power(part) for part in self.dry.split(BINS_AT_ONCE)])
        noise = background(power)
        self.power = power[TELLING_BINS]
        self.fresh_bins = freshness(self.power, noise[TELLING_BINS])
        self.loud_bins = (1 - OVER_NOISE * noise / (power + TINY)).clamp(min=0)

    def listen(self, strengths: np.ndarray, walking: np.ndarray, babble: bool) -> None:
        """strengths [seat, frame], walking [frame] and babble, as in a `Seating`."""
        rounds = BABBLE_ROUNDS if babble else ROUNDS
        masks = self._masks(torch.from_numpy(self._by_frame(strengths)).float(), rounds)
        self.take(masks, self._turns(masks[TELLING_BINS]))
        near_walk = scipy.ndimage.binary_dilation(
            self._by_frame(walking), np.ones(round(2 * WALK_REACH * FRAME_RATE))
        )
        self.stray = self.speaking[-1] & ~near_walk & ~self.audible[:-1].any(0)
        self.speaking[-1] &= near_walk
        self.audible[-1] &= near_walk

    def take(self, masks: Tensor, turns: list[np.ndarray]) -> None:
        """masks [bin, source, frame], and each source's turns."""
        self.masks, self.weights = masks, masks[TELLING_BINS].mean(0)
        moments = (np.arange(self.frames) + 0.5) / FRAME_RATE
        self.speaking = speaking(turns, moments)
        self.audible = speaking([joined(own + TRACK_MARGINS, 0) for own in turns], moments)

    def _by_frame(self, values: np.ndarray) -> np.ndarray:
        """With a value for the frame that is centred on the stretch's very end."""
        return values[..., np.arange(self.frames).clip(max=values.shape[-1] - 1)]

    def _masks(self, strengths: Tensor, rounds: int) -> Tensor:
        total = strengths.sum(0, keepdim=True)
        purity = (strengths / (total + TINY)) ** PURITY_POWER
        guess = torch.cat([(strengths > HEARD) * purity, total < HEARD / 2])
        smooth = torch.from_numpy(scipy.ndimage.uniform_filter1d(strengths.numpy(), WINDOW)).clamp(
            min=0
        )
        weights = pad(smooth, (0, 0, 0, 1), value=REST_WEIGHT)
        weights /= weights.sum(0)
        mixture = self._mixture(TELLING_BINS, guess)
        for _ in range(rounds):
            weights = mixture.step(weights)
        masks = torch.empty(len(self.dry), *weights.shape)
        masks[TELLING_BINS] = mixture.masks
        higher = range(TELLING_BINS.stop, len(masks), BINS_AT_ONCE)
        for band in (slice(TELLING_BINS.start), *(slice(n, n + BINS_AT_ONCE) for n in higher)):
            mixture = self._mixture(band, weights**PURITY_POWER)
            for _ in range(OTHER_BINS_ROUNDS):
                mixture.step(weights)
            masks[band] = mixture.masks
        return masks

    def _mixture(self, band: slice, guess: Tensor) -> SpatialMixture:
        """guess [source, frame]. A talker must not start from a fan's bins, or it keeps them."""
        loud = self.loud_bins[band, None]
        seats, rest = guess[:-1] * (loud + LEAST_GUESS), guess[-1:] + LEAST_GUESS + (loud == 0)
        return SpatialMixture(self.dry[band], torch.cat([seats, rest], dim=1))

    def _fresh(self, masks: Tensor) -> np.ndarray:
        """[bin, source, frame] -> [source, frame]: the share of bins in which its sound begins."""
        return scipy.ndimage.uniform_filter1d(
            (masks * self.fresh_bins[:, None]).mean(0).numpy(), SMOOTHED_FRAMES
        )

    def _turns(self, masks: Tensor) -> list[np.ndarray]:
        shares, fresh = masks.mean(0).numpy(), self._fresh(masks)
        shares -= CHANCE_SHARE / self.heard.shape[1]
        levels = (masks * self.power[:, None]).mean(0).numpy()
        # The rest is mostly noise and echoes, so it speaks only where much of what begins is its.
        shares[-1], fresh[-1] = 0, fresh[-1] * (fresh[-1] > REST_SHARE * fresh.sum(0))
        return [_turns_of_source(*source) for source in zip(shares, fresh, levels, strict=True)]

    def arrivals(self, source: int) -> tuple[np.ndarray, np.ndarray]:
        """[mic] twice: the seconds after the first clear microphone, and each one's clarity."""
        # Where the power more than doubles within two frames, few echoes have arrived yet.
        sudden = (1 - 2 * pad(self.power, (2, 0))[:, :-2] / (self.power + TINY)).clamp(min=0)
        onsets = sudden * self.fresh_bins / (self.power + TINY)
        weights = self.masks[TELLING_BINS, source] * self.weights[source] * onsets
        seconds, clarity = arrivals(covariance(self.dry[TELLING_BINS], weights), TELLING_BINS.start)
        return (seconds - seconds[clarity > CLEAR * clarity.max()].min()).numpy(), clarity.numpy()

    def tracks(self, arrivals: dict[int, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """[source, sample]. `arrivals` has those of each seat that speaks."""
        spectra = self.heard.new_zeros(len(self.speaking), len(self.heard), self.frames)
        if seats := list(arrivals):
            hertz = BIN_HZ * torch.arange(len(self.heard))
            seconds, clarity = torch.tensor(np.array([*arrivals.values()])).float().unbind(1)
            gains = clarity / clarity.sum(1, keepdim=True)
            references = delay_and_sum(hertz, seconds[:, None], gains[:, None])
            weights = scipy.ndimage.uniform_filter1d(self.weights[seats].numpy(), 2 * WINDOW)
            separator = Separator(
                *map(torch.from_numpy, (self.audible[seats], weights, self.audible[-1]))
            )
            for band, taps in in_bands(*self.heard.shape[:2]):
                masks = self.masks[band, seats]
                spectra[seats, band] = separator(
                    self.heard[band], self.dry[band], masks, references[:, band], taps
                )
        if self.audible[-1].any():
            spectra[-1] = self._walkers_track()
        return self.level * np.array([synthesize(one, self.rate, self.samples) for one in spectra])

    def _walkers_track(self) -> Tensor:
        """No filter holds for long, so it is the microphone that hears most of the walk, masked."""
        audible = torch.from_numpy(self.audible)
        others = (self.masks[:, :-1] * audible[:-1]).sum(1)
        mask = (1 - others) * audible[-1]
        heard = torch.einsum("bmf,bf->m", self.dry[TELLING_BINS].abs(), mask[TELLING_BINS])
        return self.dry[:, heard.argmax()] * mask

    def clips(self, source: int, frames: int, within: slice) -> Iterator[tuple[int, float]]:
        """Each clip of a source's speech, best first: its first frame, and its worth to locate."""
        alone = self.audible.sum(0) == 1
        (fresh,) = self._fresh(self.masks[TELLING_BINS, source, None])
        worth = (fresh * self.speaking[source] * np.where(alone, 1, OVERLAP_WORTH))[within]
        frames = min(frames, len(worth))
        sums = np.convolve(worth, np.ones(frames), "valid")
        while sums[first := int(sums.argmax())] > 0:
            yield within.start + first, float(sums[first])
            sums[max(first - frames + 1, 0) : first + frames] = 0

    def excerpt(self, source: int, span: slice) -> np.ndarray:
        """[mic, sample] at 16 kHz: as recorded, but with steady noise and other voices lowered."""
        bins = OVERLAP * hop_at(SAMPLE_RATE) // 2 + 1
        others = torch.from_numpy(np.delete(self.audible[:, span], source, 0).sum(0) > 0)
        gains = self.loud_bins[:bins, span].clamp(min=NOISE_LEFT)
        gains *= self.masks[:bins, source, span].where(others, 1)
        spectra = self.heard[:bins, :, span] * gains[:, None]
        spectra = pad(spectra, (0, 0, 0, 0, 0, bins - len(spectra)))
        samples = hop_at(SAMPLE_RATE) * (spectra.shape[2] - 1)
        return np.array([synthesize(one, SAMPLE_RATE, samples) for one in spectra.unbind(1)])


def _turns_of_source(share: np.ndarray, fresh: np.ndarray, level: np.ndarray) -> np.ndarray:
    """[frame] each"""
    begins = fresh > FRESH_SHARE
    if not begins.any():
        return joined([])
    quietest = np.quantile(level[begins], 0.9) * 10 ** (-SPEAKING_RANGE_DB / 10)
    active = begins | (share > SPEAKING_SHARE) & (level > quietest)
    turns = joined(turns_of(active, 1), PAUSE_SECONDS * FRAME_RATE).astype(int)
    sure = [
        fresh[start:end].max() > SURE_SHARE and end - start > SHORTEST_TURN * FRAME_RATE
        for start, end in turns
    ]
    return turns[sure] / FRAME_RATE
