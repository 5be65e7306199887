"""The layout's `channels`, and views of some microphones. Channel n holds the value n / 10."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.recording import Recording

SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1]]
SIX = np.repeat(np.arange(1, 7)[:, None] / 10, 1600, axis=1)


def square(channels=None, names=None):
    mics = dict(zip(names, SQUARE, strict=True)) if names else SQUARE
    return Layout.from_dict({"mics": mics, "channels": channels})


def heard(recording):
    return (10 * next(recording.blocks(800))[:, 0]).round().tolist()


def folder(*stems):
    for stem, signal in zip(stems, SIX, strict=False):
        soundfile.write(f"{stem}.wav", signal, 16000)
    return Path()


@pytest.mark.parametrize("channels", [[2, 3, 4, 5], [6, 1, 4, 2]])
def test_a_file_an_array_and_numbered_files_give_the_same_channels(channels):
    layout = square(channels)
    soundfile.write("six.wav", SIX.T, 16000)
    assert heard(Recording.open(Path("six.wav"), layout)) == channels
    assert heard(Recording.from_array(SIX, 16000, layout)) == channels
    assert heard(Recording.open(folder(*(f"take7_ch{n}" for n in range(6))), layout)) == channels


def test_an_array_with_a_row_for_each_microphone_is_still_the_recording():
    assert heard(Recording.from_array(SIX[:4], 16000, square([1, 3, 2, 4]))) == [1, 3, 2, 4]
    with pytest.raises(InputError, match=r"4 channels .* channel 5; .* leave 'channels' out"):
        square([2, 3, 4, 5]).mic_signals(SIX[:4])


def test_spare_channels_suggest_the_key_and_a_transposed_array_is_refused():
    with pytest.raises(InputError, match=r"6 channels .* 'channels: \[1, 2, 3, 4\]'"):
        square().mic_signals(SIX)
    with pytest.raises(InputError, match="transpose"):
        square([2, 3, 4, 5]).mic_signals(SIX.T)


def test_files_named_after_the_microphones_need_no_channels():
    layout = square([2, 3, 4, 5], names="dcba")
    assert heard(Recording.open(folder(*"abcd"), layout)) == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("stems", "names", "cause"),
    [("13456", None, "no gap"), ("1234", None, "channel 5"), ("123456", "1234", "different files")],
)
def test_a_folder_whose_channels_are_in_doubt_is_refused(stems, names, cause):
    with pytest.raises(InputError, match=cause):
        Recording.open(folder(*stems), square([2, 3, 4, 5], names))


@pytest.mark.parametrize(
    ("channels", "cause"),
    [
        ([0, 1, 2, 3], "counted from 1, so '0'"),
        ([1, 2, 3, -1], "'-1'"),
        ([1, 2, 3, 4.5], "'4.5'"),
        ([True, 2, 3, 4], "'True'"),
        ("2-5", "'2-5'"),
        ([1, 2, 2, 3], "channel 2 to more than one"),
        ([1, 2, 3], "lists 3 but the layout has 4"),
        ([], "lists 0"),
        (6, "must be a list"),
    ],
)
def test_a_bad_list_is_refused_by_name(channels, cause):
    with pytest.raises(InputError, match=f"'channels'.*{cause}"):
        square(channels)


def test_a_subset_keeps_its_channels_and_labels():
    some = square("2, 3, 4, 5").subset([0, 2, 3]).subset(slice(1, None))
    assert [some.label(mic) for mic in range(2)] == ["3", "4"]
    assert Layout.from_dict(some.to_dict()).channels == (4, 5)
    assert not some.names and "channels" not in square().subset([0, 2]).to_dict()


def test_a_view_has_the_chosen_channels_and_gains_and_the_whole_length():
    folder(*"123")
    soundfile.write("4.wav", np.zeros(8000), 8000)
    recording = Recording.open(Path(), square())
    view = recording.select([2, 0], [-1, 2])
    assert heard(view) == [-3, 2] and view.seconds == 1
    assert recording.lengths == [0.1, 0.1, 0.1, 1] and view.lengths == [0.1, 0.1]
    array = Recording.from_array(SIX, 16000, square([6, 5, 4, 3]))
    assert heard(array.select([0, 1, 3]).select([2, 1], [1, 2])) == [3, 10]
