"""beam-fence: our own causal fence, for any compact array and any zone.

Fixed beams that are aimed from the zone turn any array into the same nine signals, so the network
never sees the geometry. It gives each bin nine complex weights, and the output is the weighted sum.
Each zone is made of sectors, each a row of the batch. Complex numbers are pairs of reals, so
that it exports to ONNX.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..acoustics.stft import hann, overlap_add, pad_to_hops
from ..support.errors import require
from .beams import FRAME, HOP, diffuse_coherence, steering, superdirective
from .fencing import Array, FenceExample, FenceInput, FenceNetwork, Separation, error_db
from .network import full_precision

BINS = FRAME // 2  # without DC
BEAMS, SIGNALS = 8, 9
# (bins in a band, bands): speech has most of its energy, and arrays least to tell, at the low end.
BANDS = ((2, 16), (4, 12), (8, 6), (16, 8))
FEATURES = 2 * SIGNALS + BEAMS + 2
TRAITS = 4 * BEAMS + 3
LEVEL_DECAY, LEVEL_CHUNK = 0.99, 256  # a frame; frames
LEAK_WEIGHT = 1.6  # in the loss, against distortion
TINY = 1e-18


@dataclass
class BeamFenceOptions:
    width: int = 48
    bin_width: int = 24
    blocks: int = 2
    loading: float = 1e-3  # the sensor noise, relative to a diffuse field, that the beams expect

    def __post_init__(self) -> None:
        require(self.width % 6 == 0, "model.width must be a multiple of 6.")
        require(1e-4 <= self.loading <= 1, "model.loading must be from 0.0001 to 1.")


class Design(NamedTuple):
    """What follows from the layout alone."""

    # [batch, sector, bin, output, 2 × mic]: the signals' real and imaginary parts, then the beams'
    mixing: Tensor
    bias: Tensor  # [batch × sector, 1, bin, 2 × bin_width]
    shares: Tensor | None  # the array's


class State(NamedTuple):
    level: Tensor  # [batch, 2]: a decaying sum of the power, and of the weights in that sum
    memory: Tensor  # [block, 2, band × batch × sector, hidden]


def analyse(audio: Tensor) -> Tensor:
    """[..., mic, (frame + 1) × HOP] -> [..., bin, 2 × mic, frame]"""
    hops = audio.unflatten(-1, (-1, HOP))
    frames = torch.cat([hops[..., :-1, :], hops[..., 1:, :]], dim=-1)
    window = hann(FRAME, audio)
    # A DC offset would otherwise leak into the lowest bins.
    frames = (frames - frames @ window[:, None] / HOP) * window.sqrt()
    spectrum = torch.view_as_real(torch.fft.rfft(frames))[..., 1:, :]
    return spectrum.movedim((-2, -1), (-4, -3)).flatten(-3, -2)


def _real_form(weights: Tensor) -> Tensor:
    """[..., mic, output] complex -> [..., 2 × output, 2 × mic] real"""
    real, imag = weights.real.mT, weights.imag.mT
    return torch.cat([torch.cat([real, -imag], -1), torch.cat([imag, real], -1)], -2)


def _recur(lstm: nn.LSTM, x: Tensor, state: Any = None) -> Any:
    """CUDA's autocast gives cuDNN fp16 even when asked for bf16, and small gradients vanish."""
    with full_precision(x) if x.is_cuda else nullcontext():
        return lstm(x, state)


class DualPath(nn.Module):
    """A two-way LSTM across bands, then a one-way LSTM across time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = 2 * width // 3
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.across = nn.LSTM(width, hidden, bidirectional=True)
        self.along = nn.LSTM(width, 2 * hidden)
        self.outputs = nn.ModuleList(nn.Linear(2 * hidden, width) for _ in range(2))

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """x [band, row, frame, width], memory [2, band × row, hidden]"""
        across, _ = _recur(self.across, self.norms[0](x).flatten(1, 2))
        x = x + self.outputs[0](across).view(x.shape)
        along = self.norms[1](x).flatten(0, 1).transpose(0, 1)
        along, state = _recur(self.along, along, memory.to(along.dtype).chunk(2))
        return x + self.outputs[1](along).transpose(0, 1).reshape(x.shape), torch.cat(state)


class BeamFence(FenceNetwork):
    Options = BeamFenceOptions
    synthesis: Tensor

    def __init__(self, options: BeamFenceOptions) -> None:
        super().__init__(options)
        width, narrow = options.width, options.bin_width
        self.bands = sum(count for _, count in BANDS)
        self.traits = nn.Sequential(nn.Linear(TRAITS, 48), nn.GELU(), nn.Linear(48, 2 * narrow))
        self.encode, self.skip = (nn.Linear(FEATURES, narrow, bias=False) for _ in range(2))
        self.merge = nn.ModuleList(nn.Linear(size * narrow, width) for size, _ in BANDS)
        self.place = nn.Parameter(torch.zeros(self.bands * width))
        self.blocks = nn.ModuleList(DualPath(width) for _ in range(options.blocks))
        self.spread = nn.ModuleList(nn.Linear(width, size * narrow) for size, _ in BANDS)
        self.weights = nn.Linear(narrow, 2 * SIGNALS + 1)
        nn.init.zeros_(self.weights.weight)
        self.weights.bias.data = torch.eye(2 * SIGNALS + 1)[0]
        # The inverse transform as a matrix: ONNX's inverse DFT has no one-sided form to rely on.
        bins = pad(torch.cat([torch.eye(BINS), 1j * torch.eye(BINS)]), (1, 0))
        self.register_buffer("synthesis", torch.fft.irfft(bins) * hann(FRAME, bins, 0.5), False)

    def design(self, array: Array) -> Design:
        centre, half = array.sectors[..., None].unbind(-2)
        inside, outside = 2 * half / 3, half + math.radians(20)
        behind = (outside + math.pi) / 2
        turns = [0 * half, inside, -inside, outside, -outside, behind, -behind, 0 * half + math.pi]
        with full_precision(half):
            coherence = diffuse_coherence(array.mics)[:, 1:]
            steer = steering(array.mics, (centre + torch.cat(turns, -1)).flatten(1))[:, 1:]
            beams = superdirective(coherence, steer, self.options.loading)
            beams, steer = (x.unflatten(-1, (-1, BEAMS)).movedim(-2, 1) for x in (beams, steer))
            eye = torch.eye(steer.shape[-2], device=half.device)
            noise = (coherence + self.options.loading * eye)[:, None].to(beams.dtype)
            # At low frequencies the beams are nearly alike, and what matters is how they differ.
            # So each signal is what its beam adds to those before it, at unit level in diffuse
            # sound; what an array cannot resolve fades to zero.
            columns = torch.cat([eye[:, :1].expand(*beams.shape[:-1], 1), beams], dim=-1)
            gram = columns.mH @ noise @ columns
            spread = gram.diagonal(dim1=-2, dim2=-1).real
            floor = torch.diag_embed(1e-3 * pad(spread[..., 1:], (1, 0)))
            upper = torch.linalg.cholesky_ex(gram + floor, upper=True).L
            signals = torch.linalg.solve_triangular(upper, columns, upper=True, left=False)
            beams = beams * spread[..., None, 1:].rsqrt()
            mixing = torch.cat([_real_form(signals), _real_form(beams)], dim=-2)

            # What the zone's centre sounds like in each signal, and how sharp the beams are.
            centred = (signals[..., 1:] * steer[..., :1]).sum(-2) * spread[..., 1:2].sqrt()
            overlap = (beams * steer[..., :1]).sum(-2).abs() * spread[..., 1:2].sqrt()
            height = torch.linspace(1, BINS, BINS, device=half.device).log() / 2 - 1.7
            sizes = [x.expand(overlap.shape[:-1]) for x in (height, half.log(), half.cos())]
            traits = [2 * centred.real, 2 * centred.imag, overlap, spread[..., 1:].log() / 2]
            bias = self.traits(torch.cat([*traits, torch.stack(sizes, -1)], dim=-1))
        return Design(mixing, bias.flatten(0, 1)[:, None], array.shares)

    def initial_state(self, design: Design) -> State:
        rows = len(design.bias) * self.bands
        memory = design.bias.new_zeros(len(self.blocks), 2, rows, 4 * self.options.width // 3)
        return State(design.bias.new_zeros(len(design.mixing), 2), memory)

    def filters(
        self, spectrum: Tensor, design: Design, state: State
    ) -> tuple[Tensor, Tensor, State]:
        """spectrum [batch, bin, 2 × mic, frame] -> weights, the signals that they weigh, and state.

        Weights and signals are [batch, sector, bin, 2 × signal, frame].
        """
        with full_precision(spectrum):
            mixed = design.mixing @ spectrum[:, None]
            features, level = _features(mixed, state.level)
        features = features.flatten(0, 1).permute(0, 3, 1, 2)
        if torch.is_autocast_enabled(spectrum.device.type):
            features = features.to(torch.get_autocast_dtype(spectrum.device.type))
        features = features.contiguous()
        first, second = design.bias.to(features.dtype).chunk(2, dim=-1)
        parts = (self.encode(features) + first).relu().split([s * n for s, n in BANDS], dim=2)
        bands = [
            merge(part.reshape(*part.shape[:2], count, -1))
            for merge, part, (_, count) in zip(self.merge, parts, BANDS, strict=True)
        ]
        x = torch.cat(bands, dim=2) + self.place.view(self.bands, -1).to(features.dtype)
        x, memories = x.permute(2, 0, 1, 3).contiguous(), []
        for block, memory in zip(self.blocks, state.memory, strict=True):
            x, memory = block(x, memory)
            memories.append(memory)
        parts = x.permute(1, 2, 0, 3).split([count for _, count in BANDS], dim=2)
        bins = [spread(part).flatten(2) for spread, part in zip(self.spread, parts, strict=True)]
        hidden = torch.cat(bins, dim=2).unflatten(2, (BINS, -1)) + self.skip(features) + second
        outputs = self.weights(hidden.relu()).permute(0, 2, 3, 1).contiguous().float()
        weights, gate = outputs.unflatten(0, mixed.shape[:2]).split(2 * SIGNALS, dim=3)
        signals = mixed[..., : 2 * SIGNALS, :]
        return weights * (2 * gate).sigmoid(), signals, State(level, torch.stack(memories))

    def synthesize(self, spectrum: Tensor) -> Tensor:
        """[..., 2, bin, frame] -> windowed frames, [..., frame, FRAME]"""
        with full_precision(spectrum):
            return spectrum.flatten(-3, -2).mT @ self.synthesis

    def _whole(self, audio: Tensor) -> Tensor:
        return analyse(pad_to_hops(audio, HOP))

    def _waveform(self, spectrum: Tensor, samples: int) -> Tensor:
        return overlap_add(self.synthesize(spectrum), samples)

    def _run(self, batch: FenceInput) -> tuple[Tensor, Tensor, Design]:
        """The weights, the mixture's signals, and the design that gave them."""
        design = self.design(batch.array)
        with full_precision(batch.mixture):
            spectrum = self._whole(batch.mixture)
        weights, signals, _ = self.filters(spectrum, design, self.initial_state(design))
        return weights, signals, design

    def _signals(self, audio: Tensor, design: Design) -> Tensor:
        """[batch, zone or 1, mic, sample] -> each sector's signals of its own zone's audio."""
        zones = audio.shape[1]
        if design.shares is not None and 1 < zones < design.mixing.shape[1]:
            owners = design.shares[..., zones:-1].abs().argmax(1)
            audio = torch.cat([audio, audio.take_along_dim(owners[..., None, None], 1)], dim=1)
        return design.mixing[..., : 2 * SIGNALS, :] @ self._whole(audio)

    def forward(self, batch: FenceInput) -> Separation:
        weights, signals, design = self._run(batch)

        def filtered(signals: Tensor) -> Tensor:
            return self._waveform(zone_spectra(weights, signals, design), batch.mixture.shape[-1])

        return Separation(filtered(signals), lambda audio: filtered(self._signals(audio, design)))

    def loss(self, batch: FenceExample) -> Tensor:
        weights, signals, design = self._run(batch)
        with full_precision(weights):
            own = self._signals(batch.parts[:, :-1], design)
            output, passed = (zone_spectra(weights, x, design) for x in (signals, own))
            target, mixture = (_reference(x, output.shape[1]) for x in (own, signals))
            waveform = self._waveform(output, batch.mixture.shape[-1])
            whole = error_db(waveform - batch.targets, batch, floor_db=-40)
            # Distortion and leakage apart, frame by frame, as the poster's criteria count them.
            apart = ((passed - target).square() + LEAK_WEIGHT * (output - passed).square()).sum(
                (2, 3)
            )
            floor = 3e-4 * mixture.square().sum((2, 3)).mean(-1, keepdim=True) + TINY
            segmental = 10 * (apart / floor + 1).log10().mean(-1)
            # Compressed magnitudes, which count quiet bins more nearly as a listener does.
            quiet = 1e-3 * floor[..., None] / BINS
            made, wanted, heard = (
                (x.square().sum(2) + quiet) ** 0.2 for x in (output, target, mixture)
            )
            ratio = (made - wanted).square().sum((2, 3)) / heard.square().sum((2, 3))
            losses = 0.45 * whole + 0.3 * segmental + 0.25 * 10 * (ratio + 1e-3).log10()
            # A zone with nothing to separate reaches a low error easily, and would dominate.
            energy = batch.parts[:, :, 0].square().sum(-1)
            mixed = (energy[:, :-1] > 0) & (energy[:, :-1] < 0.999 * energy.sum(1, keepdim=True))
            return (losses * (0.3 + 0.7 * mixed)).mean()


def _sum_rows(x: Tensor) -> Tensor:
    """For a single frame, ONNX Runtime is several times faster along the last axis."""
    return x.flatten(-2).sum(-1, keepdim=True) if x.shape[-1] == 1 else x.sum(-2)


def _reference(signals: Tensor, zones: int) -> Tensor:
    """The first signal is the reference microphone: [batch, zone, 2, bin, frame]"""
    return signals[:, :zones, :, ::SIGNALS].transpose(2, 3)


def zone_spectra(weights: Tensor, signals: Tensor, design: Design) -> Tensor:
    """[batch, sector, bin, 2 × signal, frame] twice -> [batch, zone, 2, bin, frame]"""
    sectors = _weighted_sum(weights, signals)
    if design.shares is None:
        return sectors
    shares = design.shares[..., None, None, None]
    whole = shares[:, :, -1] * _reference(signals, shares.shape[1])
    return whole + (shares[:, :, :-1] * sectors[:, None]).sum(2)


def _weighted_sum(weights: Tensor, signals: Tensor) -> Tensor:
    """[..., bin, 2 × signal, frame] twice -> [..., 2, bin, frame]"""
    real, imag = signals.chunk(2, dim=-2)
    # With conjugated weights, the real part is a plain dot product.
    turned = torch.cat([imag, -real], dim=-2)
    return torch.stack([_sum_rows(weights * signals), _sum_rows(weights * turned)], dim=-3)


def _running_level(power: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """The decaying mean of power [batch, frame] up to each frame, and the sums after the last."""
    means = []
    for chunk in power.split(LEVEL_CHUNK, dim=1):
        frames = torch.arange(chunk.shape[1], device=power.device, dtype=power.dtype)
        decay = (LEVEL_DECAY ** (frames - frames[:, None]).abs()).triu()
        sums = torch.stack([chunk, (chunk > TINY).to(power.dtype)], dim=1) @ decay
        sums = sums + level[..., None] * LEVEL_DECAY ** (frames + 1)
        means.append(sums[:, 0] / (sums[:, 1] + TINY))
        level = sums[..., -1]
    return torch.cat(means, dim=1), level


def _features(mixed: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """[batch, sector, bin, FEATURES, frame]. None depends on the input's level or phase."""
    real, imag, beam_real, beam_imag = mixed.split([SIGNALS, SIGNALS, BEAMS, BEAMS], dim=-2)
    powers = real * real + imag * imag
    reference, total = powers[..., :1, :], _sum_rows(powers).unsqueeze(-2)
    mean, level = _running_level(reference[:, 0, :, 0].mean(1), level)
    mean = mean[:, None, None, None] + TINY
    reference, total = reference / mean + 1e-6, total / mean + 1e-6
    scale = 3 / (mean * (reference * total).sqrt())
    cos, sin = real[..., :1, :] * scale, imag[..., :1, :] * scale
    matches = (beam_real * beam_real + beam_imag * beam_imag) * (4 / (total * mean)) - 1
    loudness = [reference.log() / 3 + 1, total.log() / 3 + 0.5]
    return torch.cat(
        [real * cos + imag * sin, imag * cos - real * sin, matches, *loudness], -2
    ), level
