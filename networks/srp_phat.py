"""The localizers that need no training: SRP-PHAT, and two baselines that bound it from above."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ..acoustics.stft import istft, power_of, stft
from ..support.errors import require
from .correlation import block_spectra, blur, cross_correlations, lag_count, steered
from .locating import (
    LocalizerNetwork,
    Location,
    Nodes,
    box_points,
    from_position,
    mean_distances,
    pick,
    without_radius,
)

GRID_STEP, MAX_SIDE, HEIGHTS = 0.12, 96, 5
CANDIDATES, ZOOMS, ZOOM_GRID = 8, 3, (7, 7, 5)
PAIRS_AT_ONCE = 128
FINE = 4  # the last zoom reads the correlations at quarter samples


@dataclass
class SrpPhatOptions:
    # Chosen on validation scenes.
    frame: int = 1024
    sharpness: float = 7.0  # positive correlation is raised to this power before it is widened
    widening: float = 1.0  # times the deviation that the position error gives a delay

    def __post_init__(self) -> None:
        require(self.frame >= 16 and self.frame % 2 == 0, "model.frame must be even, from 16.")
        require(self.sharpness > 0 and self.widening >= 0, "SRP-PHAT's options must be positive.")


class SrpPhat(LocalizerNetwork):
    """Steered response power with the phase transform, over all pairs.

    It searches heights, widens each correlation by the position error and the grid's step, and
    zooms in on its best peaks.
    """

    Options = SrpPhatOptions
    needs_one_clock = True

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        tables = self._correlations(audio, nodes)
        sides = (
            ((nodes.high - nodes.low).amax(0)[:2] / GRID_STEP).clamp(24, MAX_SIDE).int().tolist()
        )
        points, step = box_points(nodes.low, nodes.high, (*sides, HEIGHTS))
        power = self._power(tables, nodes, points, step).unflatten(1, (*sides, HEIGHTS))
        plan, height = power.max(-1)
        peaks = (
            plan.where(plan == max_pool2d(plan, 3, 1, 1), -1).flatten(1).topk(CANDIDATES).indices
        )
        best = pick(points, peaks * HEIGHTS + pick(height.flatten(1), peaks))
        for zoom in range(ZOOMS):
            low = torch.maximum(best - 1.2 * step[:, None], nodes.low[:, None])
            high = torch.minimum(best + 1.2 * step[:, None], nodes.high[:, None])
            points, steps = box_points(low, high, ZOOM_GRID)
            step = steps.amax(1)
            fine = FINE if zoom == ZOOMS - 1 else 1
            power = self._power(tables, nodes, points.flatten(1, 2), step, fine)
            strength, place = power.unflatten(1, points.shape[1:3]).max(-1)
            best = points.take_along_dim(place[..., None, None], 2)[:, :, 0]
        contrast = plan / plan.amax((1, 2), keepdim=True).clamp(min=1e-30)
        return without_radius(pick(best, strength.argmax(1))[:, :2], contrast**8 + 1e-12)

    def _correlations(self, audio: Tensor, nodes: Nodes) -> list[tuple[slice, Tensor]]:
        """Blocks of pairs: a few nodes against every later one."""
        spectrum = stft(audio / (audio.std(-1, keepdim=True) + 1e-20), self.options.frame)
        # The floor keeps bands with no sound, as in upsampled audio, from being whitened.
        white = istft(spectrum * (power_of(spectrum) + 1e-5).rsqrt(), audio.shape[-1])
        lags = lag_count(nodes._replace(synchronized=True).longest_lag())
        white = white / (white.norm(dim=-1, keepdim=True) + 1e-20)
        spectra, others = block_spectra(white, lags), block_spectra(white, lags, with_margins=True)
        count = audio.shape[1]
        rows = max(1, PAIRS_AT_ONCE // count)
        blocks = []
        for start in range(0, count - 1, rows):
            part = slice(start, start + rows)
            table = cross_correlations(spectra[:, part], others[:, start + 1 :], lags)
            blocks.append((part, table * table.new_ones(table.shape[1:3]).triu()[..., None]))
        return blocks

    def _power(
        self,
        tables: list[tuple[slice, Tensor]],
        nodes: Nodes,
        points: Tensor,
        step: Tensor,
        fine: int = 1,
    ) -> Tensor:
        # Talkers are mostly to the side of a node, so height errors count for little.
        shares = step.new_tensor([1.0, 1.0, 0.1])
        variance = (self.options.widening**2 * nodes.variance + step.square() / 12) @ shares
        rate = fine * nodes.samples_per_metre
        width = (variance.sqrt() * rate)[:, None, None, None]
        delays = mean_distances(nodes, points) * rate[:, None, None]
        power = torch.zeros_like(points[..., 0])
        for part, table in tables:
            if fine > 1:
                table = fine * torch.fft.irfft(torch.fft.rfft(table), fine * table.shape[-1])
            # High powers span more than float32's seven digits.
            widened = blur(table.clamp(min=0).double() ** self.options.sharpness, width.double())
            widened = (widened.clamp(min=1e-100) ** (1 / self.options.sharpness)).float()
            power += steered(widened, delays[:, part], delays[:, part.start + 1 :])
        return power


class LoudestNode(LocalizerNetwork):
    told = "node positions"

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        return from_position(pick(nodes.mics, audio.var(-1).argmax(1))[:, :2], nodes)


class RoomCentre(LocalizerNetwork):
    told = "room size"

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        return from_position((nodes.low + nodes.high)[:, :2] / 2, nodes)
