"""The network: from each bin's features to the weights of its signals. A row is one sector."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...acoustics.arrays import Array, FenceExample, FenceInput
from ...acoustics.stft import overlap_add
from ..fencing import FenceNetwork, Separation
from ..network import full_precision
from .features import FEATURES, bin_features
from .layers import BAND_COUNT, BAND_GROUPS, DualPath
from .loss import Spectra, fence_loss
from .options import BeamFenceOptions
from .signals import (
    SIGNALS,
    TRAITS,
    Design,
    aim_beams,
    reference_spectra,
    signals_of,
    zone_spectra,
)
from .stream import BeamStreamer
from .transform import USED_BINS, analyse_clip, synthesis_matrix

TRAIT_WIDTH = 48
BIN_OUTPUTS = 2 * SIGNALS + 1  # the complex weights, then a gate on them all
GATE_STEEPNESS = 2


class Filtering(NamedTuple):
    weights: Tensor  # [batch, sector, bin, 2 × signal, frame]
    signals: Tensor  # the same shape: what they weigh
    # After the last frame:
    level_sums: Tensor  # [batch, 2]
    memory: Tensor  # [block, 2, band × row, hidden]


class BeamFence(FenceNetwork):
    Options = BeamFenceOptions
    independent_zones = True
    synthesis: Tensor

    def __init__(self, options: BeamFenceOptions) -> None:
        super().__init__(options)
        width, bin_width = options.width, options.bin_width
        band_sizes = [group.bins * bin_width for group in BAND_GROUPS]
        # Model files hold these layers by name, and checkpoints hold their optimizer's in order.
        self.traits = nn.Sequential(
            nn.Linear(TRAITS, TRAIT_WIDTH), nn.GELU(), nn.Linear(TRAIT_WIDTH, 2 * bin_width)
        )
        self.encode = nn.Linear(FEATURES, bin_width, bias=False)
        self.skip = nn.Linear(FEATURES, bin_width, bias=False)
        self.merge = nn.ModuleList(nn.Linear(size, width) for size in band_sizes)
        self.place = nn.Parameter(torch.zeros(BAND_COUNT * width))  # tells each band which it is
        self.blocks = nn.ModuleList(DualPath(width) for _ in range(options.blocks))
        self.spread = nn.ModuleList(nn.Linear(width, size) for size in band_sizes)
        self.weights = nn.Linear(bin_width, BIN_OUTPUTS)
        # Untrained, it passes the reference microphone through a half-open gate.
        nn.init.zeros_(self.weights.weight)
        self.weights.bias.data = torch.eye(BIN_OUTPUTS)[0]
        self.register_buffer("synthesis", synthesis_matrix(), persistent=False)

    def forward(self, batch: FenceInput) -> Separation:
        design = self.design(batch.array)
        filtering = self._filter_clip(batch.mixture, design)

        def filtered(signals: Tensor) -> Tensor:
            spectra = zone_spectra(filtering.weights, signals, design.shares)
            return overlap_add(self.synthesize(spectra), batch.mixture.shape[-1])

        return Separation(
            filtered(filtering.signals), lambda audio: filtered(signals_of(audio, design))
        )

    def loss(self, batch: FenceExample) -> Tensor:
        design = self.design(batch.array)
        filtering = self._filter_clip(batch.mixture, design)
        _, zones, samples = batch.targets.shape
        with full_precision(batch.mixture):
            own_signals = signals_of(batch.parts[:, :zones], design)
            spectra = Spectra(
                output=zone_spectra(filtering.weights, filtering.signals, design.shares),
                passed=zone_spectra(filtering.weights, own_signals, design.shares),
                target=reference_spectra(own_signals, zones),
                mixture=reference_spectra(filtering.signals, zones),
            )
            waveform = overlap_add(self.synthesize(spectra.output), samples)
            return fence_loss(waveform, spectra, batch, self.options)

    def streamer(self, array: Array) -> BeamStreamer:
        return BeamStreamer(self, array)

    def design(self, array: Array) -> Design:
        with full_precision(array.mics):
            mixing, traits = aim_beams(array, self.options.loading)
            bias = self.traits(traits)
        return Design(mixing, bias.flatten(0, 1)[:, None], array.shares)

    def memory_shape(self, design: Design) -> tuple[int, ...]:
        rows, hidden = len(design.bias), DualPath.hidden_size(self.options.width)
        return len(self.blocks), 2, BAND_COUNT * rows, hidden

    def filter_frames(
        self, spectrum: Tensor, design: Design, level_sums: Tensor, memory: Tensor
    ) -> Filtering:
        """spectrum [batch, bin, 2 × mic, frame] follows the frames that left the other two."""
        with full_precision(spectrum):
            mixed = design.mixing @ spectrum[:, None]
            features, level_sums = bin_features(mixed, level_sums)
        features = _as_rows(features)
        bias_in, bias_out = design.bias.to(features.dtype).chunk(2, dim=-1)

        bands = self._to_bands((self.encode(features) + bias_in).relu())
        bands, memory = self._through_blocks(bands, memory)
        bins = (self._to_bins(bands) + self.skip(features) + bias_out).relu()

        outputs = _from_rows(self.weights(bins), batch_size=len(spectrum))
        weights, gate = outputs.split([2 * SIGNALS, 1], dim=-2)
        weights = weights * (GATE_STEEPNESS * gate).sigmoid()
        return Filtering(weights, mixed[..., : 2 * SIGNALS, :], level_sums, memory)

    def synthesize(self, spectra: Tensor) -> Tensor:
        """[..., 2, bin, frame] -> windowed frames, [..., frame, sample]"""
        with full_precision(spectra):
            return spectra.flatten(-3, -2).mT @ self.synthesis

    def _filter_clip(self, audio: Tensor, design: Design) -> Filtering:
        with full_precision(audio):
            spectrum = analyse_clip(audio)
        level_sums = spectrum.new_zeros(len(audio), 2)
        memory = spectrum.new_zeros(self.memory_shape(design))
        return self.filter_frames(spectrum, design, level_sums, memory)

    def _to_bands(self, bins: Tensor) -> Tensor:
        """[row, frame, bin, bin_width] -> [band, row, frame, width]"""
        rows, frames = bins.shape[:2]
        parts = bins.split([group.bands * group.bins for group in BAND_GROUPS], dim=2)
        bands = [
            merge(part.reshape(rows, frames, group.bands, -1))
            for merge, part, group in zip(self.merge, parts, BAND_GROUPS, strict=True)
        ]
        place = self.place.view(BAND_COUNT, -1).to(bands[0].dtype)
        return (torch.cat(bands, dim=2) + place).permute(2, 0, 1, 3).contiguous()

    def _through_blocks(self, bands: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        memories = []
        for block, block_memory in zip(self.blocks, memory, strict=True):
            bands, block_memory = block(bands, block_memory)
            memories.append(block_memory)
        return bands, torch.stack(memories)

    def _to_bins(self, bands: Tensor) -> Tensor:
        """[band, row, frame, width] -> [row, frame, bin, bin_width]"""
        parts = bands.permute(1, 2, 0, 3).split([group.bands for group in BAND_GROUPS], dim=2)
        bins = [spread(part).flatten(2) for spread, part in zip(self.spread, parts, strict=True)]
        return torch.cat(bins, dim=2).unflatten(2, (USED_BINS, -1))


def _as_rows(features: Tensor) -> Tensor:
    """[batch, sector, bin, feature, frame] -> [row, frame, bin, feature]"""
    rows, device = features.flatten(0, 1).permute(0, 3, 1, 2), features.device.type
    if torch.is_autocast_enabled(device):  # cast once, for the two layers that read them
        rows = rows.to(torch.get_autocast_dtype(device))
    return rows.contiguous()


def _from_rows(outputs: Tensor, batch_size: int) -> Tensor:
    """[row, frame, bin, output] -> [batch, sector, bin, output, frame]"""
    return outputs.permute(0, 2, 3, 1).contiguous().float().unflatten(0, (batch_size, -1))
