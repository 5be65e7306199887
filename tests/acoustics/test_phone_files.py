from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import chirp

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.recording import Recording
from soundfence.processing.activity import start_offsets
from soundfence.simulators.phones import write_aac


def sweep(rate, seconds=1.5):
    """Unlike a tone, it matches itself at no delay but zero."""
    return 0.4 * chirp(np.arange(round(rate * seconds)) / rate, 200, seconds, 3000)[None]


def whole(recording, rate=16000):
    return np.concatenate(list(recording.blocks(7000, rate=rate)), axis=1)


def on_a_line(count, **keys):
    return Layout.from_dict({"mics": [[mic, 0, 1] for mic in range(count)], **keys})


def write_levels(name, *levels):
    soundfile.write(name, np.tile(levels, (100, 1)) / 100, 16000, "FLOAT")


def levels_of(recording):
    return (100 * whole(recording)[:, 0]).round().tolist()


@pytest.mark.parametrize(
    ("name", "rate"), [("10:30.m4a", 44100), ("a.MOV", 48000), ("a.3gp", 16000), ("a.mka", 48000)]
)
def test_aac_begins_at_its_first_sample_and_has_its_length(name, rate, error_db):
    write_aac(Path(name), [sweep(rate)], rate)
    recording = Recording.open(Path(name), None)
    assert recording.rate == rate
    assert 0 <= recording.seconds - 1.499 < 1024 / rate
    assert error_db(whole(recording)[:, :23000], sweep(16000)[:, :23000]) < -20


def test_bare_aac_states_no_delay_and_loses_nothing(error_db):
    write_aac(Path("a.aac"), [sweep(16000)], 16000)
    audio = whole(Recording.open(Path("a.aac"), None))
    assert error_db(audio[:, 1024 : 1024 + 24000], sweep(16000)) < -20


@pytest.mark.parametrize("channels", [2, 4, 5])  # other counts have a channel for bass alone
def test_aac_keeps_the_order_of_its_channels(channels):
    hertz = 400 + 200 * np.arange(channels)
    tones = 0.2 * np.sin(2 * np.pi * hertz[:, None] * np.arange(16000) / 16000)
    write_aac(Path("a.m4a"), [tones], 16000, channels)
    audio = whole(Recording.open(Path("a.m4a"), on_a_line(channels)))[:, :16000]
    assert abs(np.fft.rfft(audio)).argmax(1).tolist() == hertz.tolist()


def write_video(name, sound=None):
    with av.open(name, "w", options={"movflags": "faststart"}) as video:
        picture = video.add_stream("mpeg4", 10, width=32, height=32)
        if sound:
            with av.open(sound) as source:
                track = video.add_stream_from_template(source.streams.audio[0])
                for packet in source.demux():
                    if packet.size:
                        packet.stream = track
                        video.mux(packet)
        for _ in range(30):
            video.mux(picture.encode(av.VideoFrame(32, 32, "yuv420p")))
        video.mux(picture.encode(None))


def test_the_sound_of_a_video_is_read_and_a_cut_or_mute_one_is_named(error_db):
    write_aac(Path("a.m4a"), [sweep(48000, 3)], 48000)
    write_video("a.mp4", "a.m4a")
    assert error_db(whole(Recording.open(Path("a.mp4"), None))[:, :48000], sweep(16000, 3)) < -20
    content = Path("a.mp4").read_bytes()
    Path("cut.mp4").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"cut\.mp4 is truncated"):
        Recording.open(Path("cut.mp4"), None)
    write_video("mute.mp4")
    with pytest.raises(InputError, match="no sound track"):
        Recording.open(Path("mute.mp4"), None)


def test_a_converted_copy_and_a_stray_video_do_not_count():
    for name in ("ann", "bo"):
        write_aac(Path(f"{name}.m4a"), [sweep(16000)], 16000)
    write_levels("ann.wav", 1)
    assert [file.name for file in Recording.open(Path(), None).files] == ["ann.wav", "bo.m4a"]
    write_levels("bo.wav", 2)
    write_video("party.mp4")
    assert levels_of(Recording.open(Path(), on_a_line(2))) == [1, 2]


def test_with_no_layout_each_file_is_a_recorder():
    write_levels("phone10.wav", 1, 1)
    write_levels("phone2.wav", 2)
    write_levels("ring.wav", 3, 4, 5)
    folder = Recording.open(Path(), None)
    assert folder.recorders == ("phone2", "phone10", "ring", "ring", "ring")
    assert levels_of(folder) == [2, 1, 3, 4, 5]
    assert folder.select([1, 3]).recorders == ("phone10", "ring")
    assert Recording.open(Path("phone10.wav"), None).recorders == ("phone10", "phone10")
    assert len(set(Recording.from_array(np.ones((3, 9)), 8000, None).recorders)) == 1
    with pytest.raises(InputError, match=r"\[channel, sample\]"):
        Recording.from_array(np.ones((900, 3)), 8000, None)


@pytest.mark.parametrize("names", [("table", "shelf"), ("take1", "take2")])
def test_each_recorder_has_a_file_by_name_or_order(names):
    layout = on_a_line(5, recorders={"table": [1, 2, 5], "shelf": [3, 4]})
    write_levels(f"{names[0]}.wav", 1, 2, 5)
    write_levels(f"{names[1]}.wav", 3, 4)
    recording = Recording.open(Path(), layout)
    assert levels_of(recording) == [1, 2, 3, 4, 5]
    assert recording.recorders == layout.recorders
    write_levels(f"{names[1]}.wav", 3, 4, 0)
    with pytest.raises(InputError, match="3 channels but the recorder 'shelf' has 2"):
        Recording.open(Path(), layout)


def test_channels_count_on_from_one_recorders_file_into_the_next():
    recorders = {"a": [1, 2], "b": [3, 4]}
    write_levels("a.wav", 0, 1, 2)
    write_levels("b.wav", 0, 3, 4)
    layout = on_a_line(4, recorders=recorders, channels=[2, 3, 5, 6])
    assert levels_of(Recording.open(Path(), layout)) == [1, 2, 3, 4]
    with pytest.raises(InputError, match="Channel 1 is in the file of 'a', not of 'b'"):
        Recording.open(Path(), on_a_line(4, recorders=recorders, channels=[2, 3, 1, 6]))


def test_the_microphones_of_recorders_may_still_have_a_file_each():
    for mic in range(1, 5):
        write_levels(f"{mic}.wav", mic)
    recording = Recording.open(Path(), on_a_line(4, recorders={"a": [1, 2], "b": [3, 4]}))
    assert (levels_of(recording), recording.recorders) == ([1, 2, 3, 4], ("a", "a", "b", "b"))


def test_blocks_come_at_any_rate(error_db):
    recording = Recording.from_array(sweep(44100), 44100, None)
    assert error_db(whole(recording, 48000)[:, 500:-500], sweep(48000)[:, 500:-500]) < -50


def test_the_microphones_of_a_recorder_skip_alike():
    rng = np.random.default_rng(0)
    bursts = rng.normal(size=96000) * np.repeat(rng.random(60) > 0.6, 1600)
    audio = np.stack([bursts[start : start + 64000] for start in (0, 300, 16000, 15700)])
    layout = on_a_line(4, recorders={"a": [1, 2], "b": [3, 4]})
    first, second, *others = start_offsets(Recording.from_array(audio, 16000, layout))
    assert (first, others) == (second, [0, 0])
    assert first == pytest.approx(15700, abs=320)
