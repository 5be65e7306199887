"""Fencing a recording, or a live stream, by zone."""

import itertools
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.audio import as_channels
from ..acoustics.errors import require
from ..acoustics.recording import Recording
from ..acoustics.zones import check_fence_array, mirrored_zones
from ..networks.beam_fence import BeamFence
from ..networks.beam_stream import BeamStream
from ..networks.beams import FRAME, HOP
from ..networks.fencing import Array, FenceInput
from .model_files import Model, load_model

CHUNK = 64 * HOP
# Networks that look ahead work on stretches of this length, with some context on either side.
STRETCH, CONTEXT = 512 * HOP, 64 * HOP


class FenceStream:
    """Takes 16 kHz blocks of any length, and gives as many samples back, `delay` samples late."""

    delay = FRAME - 1

    def __init__(self, fence: "Fence") -> None:
        self.names, self.device = fence.names, fence.device
        self.hops = fence.hop_processor()
        self.state = self.hops.initial_state()
        self.waiting = np.zeros((len(fence.layout.mics), 0), np.float32)
        self.ready = np.zeros((len(self.names), self.delay - HOP), np.float32)

    @torch.inference_mode()
    def process(self, block: Any) -> dict[str, np.ndarray]:
        """[mic, sample] -> {zone: [sample]}"""
        block = as_channels(block, len(self.waiting))
        waiting, ready = np.concatenate([self.waiting, block], axis=1), [self.ready]
        whole = waiting.shape[1] // HOP * HOP
        for start in range(0, whole, CHUNK):
            chunk = torch.from_numpy(waiting[:, start : min(start + CHUNK, whole)]).to(self.device)
            output, *self.state = self.hops(chunk, *self.state)
            ready.append(output.cpu().numpy())
        done, self.ready = np.split(np.concatenate(ready, axis=1), [block.shape[1]], axis=1)
        self.waiting = waiting[:, whole:]
        return dict(zip(self.names, done, strict=True))


class Fence:
    def __init__(self, model: Model, layout: Layout, device: str | torch.device = "cpu") -> None:
        check_fence_array(layout.mics, layout.zones)
        require(layout.synchronized, "A fence needs microphones that share one clock.")
        check_trained_layout(model, layout)
        for zone, image in mirrored_zones(layout.mics, layout.zones):
            warnings.warn(
                f"The microphones lie on a line, so zone '{zone.name}' also passes its mirror "
                f"image, {image.start:.0f}° to {image.end % 360:.0f}°.",
                stacklevel=3,
            )
        self.model, self.layout, self.device = model, layout, torch.device(device)
        self.names = [zone.name for zone in layout.zones]
        self.array = Array.from_layouts([layout], self.device)
        model.network.to(self.device)

    @classmethod
    def load(cls, model: str | Path, layout: Layout, device: str | torch.device = "cpu") -> "Fence":
        return cls(load_model(model, "fence"), layout, device)

    def hop_processor(self) -> BeamStream:
        network = self.model.network
        require(
            isinstance(network, BeamFence), f"Only beam-fence streams; this is {self.model.name}."
        )
        assert isinstance(network, BeamFence)
        return BeamStream(network, self.array)

    def stream(self) -> FenceStream:
        return FenceStream(self)

    def separate(self, audio: Any, sample_rate: float) -> dict[str, np.ndarray]:
        """[mic, sample] -> {zone: [sample]}, at the same rate and length, with no delay."""
        blocks = self.separate_recording(Recording.from_array(audio, sample_rate, self.layout))
        signals = np.concatenate([np.zeros((len(self.names), 0), np.float32), *blocks], axis=1)
        return dict(zip(self.names, signals, strict=True))

    def separate_recording(self, recording: Recording) -> Iterator[np.ndarray]:
        """[zone, sample] blocks at the recording's rate, which add up to its length."""
        causal = isinstance(self.model.network, BeamFence)
        blocks = self._streamed(recording) if causal else self._in_stretches(recording)
        missing = round(recording.seconds * recording.rate)
        for block in _at_rate(blocks, recording.rate, len(self.names)):
            yield block[:, :missing]
            missing -= min(missing, block.shape[1])
        yield np.zeros((len(self.names), missing), np.float32)

    def _streamed(self, recording: Recording) -> Iterator[np.ndarray]:
        stream = self.stream()
        early, block = stream.delay, np.zeros((recording.channels, 1), np.float32)
        for block in recording.blocks(CHUNK):
            yield np.stack(list(stream.process(block).values()))[:, early:]
            early -= min(early, block.shape[1])
        flush = np.repeat(block[:, -1:], stream.delay, axis=1)
        yield np.stack(list(stream.process(flush).values()))[:, early:]

    def _in_stretches(self, recording: Recording) -> Iterator[np.ndarray]:
        before = np.zeros((recording.channels, 0), np.float32)
        blocks = itertools.chain(recording.blocks(STRETCH), [before])
        for block, after in itertools.pairwise(blocks):
            audio = np.concatenate([before, block, after[:, :CONTEXT]], axis=1)
            audio -= audio.mean(1, keepdims=True)
            with torch.inference_mode():
                given = FenceInput(torch.from_numpy(audio)[None].to(self.device), self.array)
                signals = self.model.network(given).signals[0].cpu().numpy()
            yield signals[:, before.shape[1] :][:, : block.shape[1]]
            before = block[:, -CONTEXT:]


def _at_rate(blocks: Iterator[np.ndarray], rate: float, channels: int) -> Iterator[np.ndarray]:
    if rate == SAMPLE_RATE:
        yield from blocks
        return
    stream = soxr.ResampleStream(SAMPLE_RATE, rate, channels)
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block.T)).T
    yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True).T


def check_trained_layout(model: Model, layout: Layout | None) -> None:
    """DDESS and Conv-TasNet know one array and its zones; on another they would be wrong unseen."""
    if model.layout is None:
        return
    trained = Layout.from_dict(model.layout)
    same = layout is not None and layout.mics.shape == trained.mics.shape
    if layout is not None and same:
        mine, theirs = (Array.from_layouts([one], torch.device("cpu")) for one in (layout, trained))
        same = mine.zones.shape == theirs.zones.shape and torch.allclose(
            mine.mics, theirs.mics, atol=6e-6
        )
        same = same and bool(((mine.zones - theirs.zones).cos() > math.cos(0.02)).all())
    require(
        same,
        f"This {model.name} was trained for another array or other zones; "
        "train one for this layout, or use the default model.",
    )
