"""Fencing a recording, or a live stream, by zone."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.recording import Recording
from ..acoustics.zones import check_fence_array, check_mirror_images, level_mics, mirrored_zones
from ..networks.beam_fence import BeamFence
from ..networks.beam_stream import BeamStream
from ..networks.beams import FRAME, HOP
from ..networks.fencing import Array, FenceInput
from ..processing.channel_watch import ChannelWatch, Plan, since
from ..processing.channels import Mending
from ..support.errors import require
from .model_files import Model, load_model

CHUNK = 64 * HOP
SLIGHT_GAIN = 0.2  # a change that the network's memory stays good through
# Networks that look ahead work on stretches of this length, with some context on either side.
STRETCH, CONTEXT = 512 * HOP, 64 * HOP


class FenceStream:
    """Takes 16 kHz blocks of any length, and gives as many samples back, `delay` samples late."""

    delay = FRAME - 1

    def __init__(self, fence: "Fence", plan: Plan | None = None) -> None:
        """Without a plan for mending the channels, it makes one as it goes."""
        self.fence, self.names = fence, fence.names
        self.watch = None if plan else fence.watch()
        self.plan = plan or Plan(fence.layout)
        self.mending, self.hops = self.plan.current, fence.hop_processor()
        self.state = self.hops.initial_state()
        self.done = 0  # samples
        self.last_hop = self.waiting = np.zeros((len(fence.layout.mics), 0), np.float32)
        self.ready = np.zeros((len(self.names), self.delay - HOP), np.float32)
        self.said: set[str] = set()

    def process(self, block: Any) -> dict[str, np.ndarray]:
        """[channel, sample] -> {zone: [sample]}"""
        zones = self.advance(self.fence.layout.mic_signals(block))
        return dict(zip(self.names, zones, strict=True))

    @torch.inference_mode()
    def advance(self, block: np.ndarray) -> np.ndarray:
        """[mic, sample] -> [zone, sample]"""
        if self.watch:
            for change in self.watch.hear(block):
                self.plan.add(change.found, change.mending)
        waiting, ready = np.concatenate([self.waiting, block], axis=1), [self.ready]
        whole = waiting.shape[1] // HOP * HOP
        for first, last, mending in self.plan.advance(whole):
            if not mending.is_like(self.mending):
                self._switch(mending)
            for start in range(first, last, CHUNK):
                chunk = waiting[:, start : min(start + CHUNK, last)]
                output, *self.state = self.hops(self._mended(chunk), *self.state)
                ready.append(output.cpu().numpy())
                self.last_hop, self.done = chunk[:, -HOP:], self.done + chunk.shape[1]
        done, self.ready = np.split(np.concatenate(ready, axis=1), [block.shape[1]], axis=1)
        self.waiting = waiting[:, whole:]
        return done

    def _mended(self, audio: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.mending.apply(audio)).to(self.fence.device)

    def _switch(self, mending: Mending) -> None:
        """Frames overlap, so mending the last hop anew fades from the old output to the new."""
        self.fence.tell(mending, self.done, self.said)
        if not np.array_equal(mending.kept, self.mending.kept):
            self.hops = self.fence.hop_processor(mending.kept)
        slight = mending.is_like(self.mending, SLIGHT_GAIN)
        self.mending = mending
        last_input, _, level, memory = self.hops.initial_state()
        _, last_output, *history = self.state
        if self.done:
            # An empty memory would mark the start of the stream, where there is no last hop.
            last_input, memory = self._mended(self.last_hop), memory + 1e-12
        # What the network remembers of faulty channels would mislead it.
        self.state = [last_input, last_output, *(history if slight else [level, memory])]


class Fence:
    def __init__(self, model: Model, layout: Layout, device: str | torch.device = "cpu") -> None:
        _check_array(layout)
        require(layout.synchronized, "A fence needs microphones that share one clock.")
        check_trained_layout(model, layout)
        for note in _array_notes(layout):
            warnings.warn(note, stacklevel=3)
        self.model, self.layout, self.device = model, layout, torch.device(device)
        self.names = [zone.name for zone in layout.zones]
        self.array = self._array_of(slice(None))
        model.network.to(self.device)

    @classmethod
    def load(cls, model: str | Path, layout: Layout, device: str | torch.device = "cpu") -> "Fence":
        return cls(load_model(model, "fence"), layout, device)

    def _array_of(self, kept: np.ndarray | slice) -> Array:
        return Array.from_layouts([self.layout.subset(kept)], self.device)

    def watch(self) -> ChannelWatch:
        """A channel check that refuses when this fence cannot work with what is left."""
        fewest = 2 if self.model.layout is None else len(self.layout.mics)
        return ChannelWatch(self.layout, fewest, _check_array)

    def tell(self, mending: Mending, sample: int, said: set[str]) -> None:
        """Warns of each fault once, however its gain is revised."""
        known = _array_notes(self.layout)
        new = [note for note in _array_notes(self.layout.subset(mending.kept)) if note not in known]
        for note in (*mending.notes, *new):
            if (fault := re.sub(r"\d+ dB", "", note)) not in said:
                said.add(fault)
                warnings.warn(since(sample) + note, stacklevel=2)

    def hop_processor(self, kept: np.ndarray | slice = slice(None)) -> BeamStream:
        network = self.model.network
        require(
            isinstance(network, BeamFence), f"Only beam-fence streams; this is {self.model.name}."
        )
        assert isinstance(network, BeamFence)
        mics = np.arange(len(self.layout.mics))[kept]
        rows = level_mics(self.layout.mics[mics])
        return BeamStream(network, self._array_of(mics[rows]), rows.tolist(), len(mics))

    def stream(self) -> FenceStream:
        return FenceStream(self)

    def separate(self, audio: Any, sample_rate: float) -> dict[str, np.ndarray]:
        """[channel, sample] -> {zone: [sample]}, at the same rate and length, with no delay."""
        blocks = self.separate_recording(Recording.from_array(audio, sample_rate, self.layout))
        signals = np.concatenate([np.zeros((len(self.names), 0), np.float32), *blocks], axis=1)
        return dict(zip(self.names, signals, strict=True))

    def separate_recording(self, recording: Recording) -> Iterator[np.ndarray]:
        """[zone, sample] blocks at the recording's rate, which add up to its length."""
        plan = Plan.of(recording, self.watch())
        causal = isinstance(self.model.network, BeamFence)
        blocks = (self._streamed if causal else self._in_stretches)(recording, plan)
        missing = round(recording.seconds * recording.rate)
        for block in _at_rate(blocks, recording.rate, len(self.names)):
            yield block[:, :missing]
            missing -= min(missing, block.shape[1])
        yield np.zeros((len(self.names), missing), np.float32)

    def _streamed(self, recording: Recording, plan: Plan) -> Iterator[np.ndarray]:
        stream = FenceStream(self, plan)
        early, block = stream.delay, np.zeros((recording.channels, 1), np.float32)
        for block in recording.blocks(CHUNK):
            yield stream.advance(block)[:, early:]
            early -= min(early, block.shape[1])
        yield stream.advance(np.repeat(block[:, -1:], stream.delay, axis=1))[:, early:]

    def _in_stretches(self, recording: Recording, plan: Plan) -> Iterator[np.ndarray]:
        before = np.zeros((recording.channels, 0), np.float32)
        blocks = itertools.chain(recording.blocks(STRETCH), [before])
        said: set[str] = set()
        for count, (block, after) in enumerate(itertools.pairwise(blocks)):
            audio = np.concatenate([before, block, after[:, :CONTEXT]], axis=1)
            audio -= audio.mean(1, keepdims=True)
            for first, last, mending in plan.advance(block.shape[1]):
                self.tell(mending, count * STRETCH + first, said)
                mixture = torch.from_numpy(mending.apply(audio))[None].to(self.device)
                with torch.inference_mode():
                    given = FenceInput(mixture, self._array_of(mending.kept))
                    signals = self.model.network(given).signals[0].cpu().numpy()
                yield signals[:, before.shape[1] :][:, first:last]
            before = block[:, -CONTEXT:]


def _check_array(layout: Layout) -> None:
    check_fence_array(layout.mics, layout.zones)
    check_mirror_images(layout.mics[level_mics(layout.mics)], layout.zones)


def _array_notes(layout: Layout) -> list[str]:
    level = level_mics(layout.mics)
    used = ", ".join(map(layout.label, level))
    tilted = f"The array is not level, so only its level row is used: microphones {used}."
    return [tilted] * (len(level) < len(layout.mics)) + [
        f"The microphones lie on a line, so zone '{zone.name}' also passes its mirror "
        f"image, {image.start:.0f}° to {image.end % 360:.0f}°."
        for zone, image in mirrored_zones(layout.mics[level], layout.zones)
    ]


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
