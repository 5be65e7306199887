"""Fencing a recording, or a live stream, by zone."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.arrays import Array, FenceInput
from ..acoustics.recording import Recording
from ..acoustics.resampling import resample_blocks
from ..acoustics.zones import check_fence_array, check_level, level_mics, merged_zones, weaknesses
from ..networks.fencing import FenceNetwork
from ..networks.streaming import Streamer
from ..processing.channel_watch import SLIGHT_GAIN, ChannelWatch, Plan, since
from ..processing.channels import Mending
from ..support.errors import InputError, require
from .area_fence import NOT_LIVE, check_area_layout, fence_areas
from .model_files import WEIGHTS, Model, load_model

STREAM_BLOCK = 2**14  # samples; about the most that a streamer is given at once
# A fence that cannot stream takes a file in stretches, with some context on either side.
FILE_STRETCH, FILE_CONTEXT = 2**17, 2**14  # samples
ALL_MICS = slice(None)


class FenceStream:
    """Takes 16 kHz blocks of any length, and gives as many samples back, `delay` samples late."""

    def __init__(self, fence: "Fence", streamer: Streamer, plan: Plan | None = None) -> None:
        """Without a plan for mending the channels, it makes one as it goes."""
        self.fence, self.names = fence, fence.names
        self.watch = None if plan else fence.watch()
        self.plan = plan or Plan(fence.layout)
        self.mending = self.plan.current
        self.rows = fence.heard_rows(self.mending.kept)
        self.streamer, self.state = streamer, streamer.initial_state(fence.device)
        wait = streamer.hop - 1  # of a hop's first sample for its last
        self.hop, self.delay = streamer.hop, streamer.delay + wait
        self.done = 0  # samples
        self.last_hop = self.waiting = np.zeros((len(fence.layout.mics), 0), np.float32)
        self.ready = np.zeros((len(self.names), wait), np.float32)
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
            self.watch.require_usable()
            _give_notices(self.watch)
        waiting, ready = np.concatenate([self.waiting, block], axis=1), [self.ready]
        whole = self._whole_hops(waiting.shape[1])
        for first, last, mending in self.plan.advance(whole):
            if not mending.is_like(self.mending):
                self._switch(mending)
            # A mending that changes within a hop holds from the start of that hop.
            ready.extend(self._run(waiting[:, self._whole_hops(first) : self._whole_hops(last)]))
        done, self.ready = np.split(np.concatenate(ready, axis=1), [block.shape[1]], axis=1)
        self.waiting = waiting[:, whole:]
        return done

    def _whole_hops(self, samples: int) -> int:
        return samples - samples % self.hop

    def _run(self, audio: np.ndarray) -> Iterator[np.ndarray]:
        """Whole hops, [mic, sample] -> [zone, sample] blocks"""
        most = self.hop * math.ceil(STREAM_BLOCK / self.hop)
        for start in range(0, audio.shape[1], most):
            hops = audio[:, start : start + most]
            zones, self.state = self.streamer(self._mended(hops), self.state)
            self.last_hop, self.done = hops[:, -self.hop :], self.done + hops.shape[1]
            yield zones.cpu().numpy()

    def _mended(self, audio: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.mending.apply(audio)[self.rows]).to(self.fence.device)

    def _switch(self, mending: Mending) -> None:
        self.fence.tell(mending, self.done, self.said)
        if not np.array_equal(mending.kept, self.mending.kept):
            self.rows = self.fence.heard_rows(mending.kept)
            self.streamer = self.fence.streamer(mending.kept)
        slight = mending.is_like(self.mending, SLIGHT_GAIN)
        self.mending = mending
        if self.done:
            last_hop = self._mended(self.last_hop)
            self.state = self.streamer.after_mending(self.state, last_hop, slight)
        else:
            self.state = self.streamer.initial_state(self.fence.device)


class Fence:
    def __init__(self, model: Model, layout: Layout, device: str | torch.device = "cpu") -> None:
        self.model, self.layout, self.device = model, layout, torch.device(device)
        self.names = [zone.name for zone in layout.areas or layout.zones]
        if layout.areas:
            check_area_layout(layout)
            shipped = model.file is not None and model.file.parent == WEIGHTS
            require(shipped, "Zones by area use no fence model, so leave the model at default.")
            return
        check_fence_array(layout.mics, layout.zones)
        if not model.layout:
            check_level(layout.mics)
        require(layout.synchronized, "A fence needs microphones that share one clock.")
        check_trained_layout(model, layout)
        self.network = cast(FenceNetwork, model.network).to(self.device)
        self.array = self._array_of(ALL_MICS)
        for note in self._array_notes(ALL_MICS):
            warnings.warn(note, stacklevel=3)

    @classmethod
    def load(cls, model: str | Path, layout: Layout, device: str | torch.device = "cpu") -> "Fence":
        return cls(load_model(model, "fence"), layout, device)

    def heard_rows(self, kept: np.ndarray | slice = ALL_MICS) -> np.ndarray:
        """Which of the kept microphones the network hears. One for a single array needs all."""
        mics = self.layout.mics[kept]
        return np.arange(len(mics)) if self.model.layout else level_mics(mics)

    def _heard_layout(self, kept: np.ndarray | slice) -> Layout:
        return self.layout.subset(kept).subset(self.heard_rows(kept))

    def _array_of(self, kept: np.ndarray | slice) -> Array:
        return Array.from_layouts([self._heard_layout(kept)], self.device)

    def _array_notes(self, kept: np.ndarray | slice) -> list[str]:
        heard = self._heard_layout(kept)
        notes = weaknesses(heard.mics, heard.zones)
        if len(heard.mics) == len(self.layout.mics[kept]):
            return notes
        row = ", ".join(map(heard.label, range(len(heard.mics))))
        return [f"The array is steep, so only its level row is used: microphones {row}.", *notes]

    def watch(self) -> ChannelWatch:
        """A channel check that refuses when this fence cannot work with what is left."""
        fewest = 2 if self.model.layout is None else len(self.layout.mics)
        return ChannelWatch(self.layout, fewest, self._check_rest)

    def _check_rest(self, rest: Layout) -> None:
        """Refuses microphones that merge zones which the whole array tells apart."""
        check_level(rest.mics)
        before, after = (
            merged_zones(one.mics[level_mics(one.mics)], one.zones) for one in (self.layout, rest)
        )
        for zone, other in after:
            require(
                (zone, other) in before,
                "They lie on a line, which hears both of its sides alike, so zone "
                f"'{zone.name}' would also pass '{other.name}'.",
            )

    def tell(self, mending: Mending, sample: int, said: set[str]) -> None:
        """Warns of each fault once, however its gain or its cause is revised."""
        known = self._array_notes(ALL_MICS)
        new = [note for note in self._array_notes(mending.kept) if note not in known]
        for note in (*mending.notes, *new):
            if (fault := re.sub(r"\d+ dB|: (it|they) hold.*", "", note)) not in said:
                said.add(fault)
                warnings.warn(since(sample) + note, stacklevel=2)

    @torch.no_grad()
    def _streamer_or_none(self, array: Array) -> Streamer | None:
        streamer = self.network.streamer(array)
        return None if streamer is None else streamer.to(self.device).eval()

    def streamer(self, kept: np.ndarray | slice = ALL_MICS) -> Streamer:
        """It takes the `heard_rows` of the kept microphones."""
        require(not self.layout.areas, NOT_LIVE)
        streamer = self._streamer_or_none(self._array_of(kept))
        if streamer is None:
            raise InputError(
                f"The fence '{self.model.name}' does not stream, so it works on files, but not "
                "live or as an export. The default model streams."
            )
        return streamer

    def stream(self) -> FenceStream:
        return FenceStream(self, self.streamer())

    def separate(self, audio: Any, sample_rate: float) -> dict[str, np.ndarray]:
        """[channel, sample] -> {zone: [sample]}, at the same rate and length, with no delay."""
        blocks = self.separate_recording(Recording.from_array(audio, sample_rate, self.layout))
        signals = np.concatenate([np.zeros((len(self.names), 0), np.float32), *blocks], axis=1)
        return dict(zip(self.names, signals, strict=True))

    def separate_recording(self, recording: Recording) -> Iterator[np.ndarray]:
        """[zone, sample] blocks at the recording's rate, which add up to its length."""
        if self.layout.areas:
            yield from fence_areas(recording, self.layout)
            return
        watch = self.watch()
        plan = Plan.of(recording, watch)
        _give_notices(watch)
        streamer = self._streamer_or_none(self.array)
        if streamer is None:
            blocks = self._in_stretches(recording, plan)
        else:
            blocks = _streamed(recording, FenceStream(self, streamer, plan))
        samples = round(recording.seconds * recording.rate)
        yield from resample_blocks(blocks, SAMPLE_RATE, recording.rate, len(self.names), samples)

    def _in_stretches(self, recording: Recording, plan: Plan) -> Iterator[np.ndarray]:
        before = np.zeros((recording.channels, 0), np.float32)
        blocks = itertools.chain(recording.blocks(FILE_STRETCH), [before])
        said: set[str] = set()
        for count, (block, after) in enumerate(itertools.pairwise(blocks)):
            audio = np.concatenate([before, block, after[:, :FILE_CONTEXT]], axis=1)
            audio -= audio.mean(1, keepdims=True)
            for first, last, mending in plan.advance(block.shape[1]):
                self.tell(mending, count * FILE_STRETCH + first, said)
                heard = mending.apply(audio)[self.heard_rows(mending.kept)]
                mixture = torch.from_numpy(heard)[None].to(self.device)
                with torch.inference_mode():
                    given = FenceInput(mixture, self._array_of(mending.kept))
                    signals = self.network(given).signals[0].cpu().numpy()
                yield signals[:, before.shape[1] :][:, first:last]
            before = block[:, -FILE_CONTEXT:]


def _give_notices(watch: ChannelWatch) -> None:
    while watch.notices:
        warnings.warn(watch.notices.pop(0), stacklevel=3)


def _streamed(recording: Recording, stream: FenceStream) -> Iterator[np.ndarray]:
    """[zone, sample] blocks, without the stream's delay."""
    early, block = stream.delay, np.zeros((recording.channels, 1), np.float32)
    for block in recording.blocks(STREAM_BLOCK):
        yield stream.advance(block)[:, early:]
        early -= min(early, block.shape[1])
    yield stream.advance(np.repeat(block[:, -1:], stream.delay, axis=1))[:, early:]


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
