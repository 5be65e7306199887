"""Files as crashed recorders, pipes and `cat` leave them give all their sound, or say why not."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.recording import Recording
from soundfence.support.audio_file import AudioFile

SOUND = np.random.default_rng(0).integers(-8000, 8000, (24000, 2)) / 32768
# A mark, the distance from it to the size of the samples, and that size's bytes and order.
SIZE_FIELDS = {
    "WAV": (b"data", 4, 4, "little"),
    "WAVEX": (b"data", 4, 4, "little"),
    "RF64": (b"ds64", 16, 8, "little"),
    "W64": (b"data", 16, 8, "little"),
    "AIFF": (b"SSND", 4, 4, "big"),
    "CAF": (b"data", 4, 8, "big"),
    "AU": (b".snd", 8, 4, "big"),
}
ID3V2 = b"ID3\3\0\0\0\0\2\0" + b"\xff\xfb\x90\0" * 64
ID3V1 = b"TAG" + b"x" * 125


def encoded(kind, subtype=None, sound=SOUND, rate=16000, **options):
    file = io.BytesIO()
    soundfile.write(file, sound, rate, subtype, format=kind, **options)
    return file.getvalue()


def with_size(data, kind, size):
    mark, distance, width, order = SIZE_FIELDS[kind]
    place = data.index(mark) + distance
    return data[:place] + (size % 256**width).to_bytes(width, order) + data[place + width :]


def opened(data):
    Path("take").write_bytes(data)
    return AudioFile.open(Path("take"))


def read(data, start=0):
    file = opened(data)
    sound = np.concatenate(list(file.read(5000, start)), axis=1).T
    assert len(sound) == file.frames - start
    return sound


def chunk(name, body):
    return name + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)


def on_a_line(count, channels=None):
    return Layout.from_dict({"mics": [[x, 0] for x in range(count)], "channels": channels})


@pytest.mark.parametrize("size", [0, 4008, 0x7FFFF000, 0x7F000008, -1])
@pytest.mark.parametrize("kind", SIZE_FIELDS)
def test_a_stale_zero_or_made_up_size_loses_nothing(kind, size):
    for subtype in ("PCM_16", "PCM_24", "FLOAT"):
        np.testing.assert_array_equal(read(with_size(encoded(kind, subtype), kind, size)), SOUND)


@pytest.mark.parametrize("size", [0, 36, 4036])
def test_a_stale_size_of_the_whole_file_loses_nothing(size):
    data = b"RIFF" + size.to_bytes(4, "little") + encoded("WAV")[8:]
    np.testing.assert_array_equal(read(data), SOUND)
    np.testing.assert_array_equal(read(with_size(data, "WAV", max(0, size - 36))), SOUND)


@pytest.mark.parametrize(
    ("kind", "endian"), [("WAV", "BIG"), ("AIFF", "LITTLE"), ("CAF", "LITTLE")]
)
def test_the_byte_order_survives_a_zero_size(kind, endian):
    data = with_size(encoded(kind, "PCM_16", endian=endian), kind, 0)
    np.testing.assert_array_equal(read(data), SOUND)


@pytest.mark.parametrize("size", [SOUND.size * 2, 4000, 0, -1])
@pytest.mark.parametrize(
    "tail",
    [
        chunk(b"LIST", b"INFO" + chunk(b"ISFT", b"recorder\0")),
        chunk(b"bext", bytes(603)) + chunk(b"abcd", b"odd") + chunk(b"iXML", b"<a/>" * 900),
        chunk(b"id3 ", ID3V2),
        ID3V2 + ID3V1,
    ],
    ids=["list", "bext", "id3", "tags"],
)
def test_metadata_after_the_samples_is_not_sound(size, tail):
    np.testing.assert_array_equal(read(with_size(encoded("WAV"), "WAV", size) + tail), SOUND)


def test_a_crash_within_a_frame_loses_only_that_frame():
    np.testing.assert_array_equal(read(with_size(encoded("WAV"), "WAV", 400)[:-1]), SOUND[:-1])


@pytest.mark.parametrize("kind", ["W64", "CAF"])
def test_headers_that_a_writer_repeats_into_a_pipe_are_not_sound(kind):
    data = encoded(kind, "PCM_16")
    header = data[: -2 * SOUND.size]
    piped = with_size(header, kind, 0) + with_size(data, kind, 0) + header
    np.testing.assert_array_equal(read(piped), SOUND)


def test_compressed_samples_under_a_stale_header_are_refused():
    with pytest.raises(InputError, match="true length"):
        read(with_size(encoded("WAV", "IMA_ADPCM"), "WAV", 1024))


@pytest.mark.parametrize("stated", [0, 4096, 5000])
def test_a_flac_file_with_no_length_or_a_stale_one(stated):
    data = encoded("FLAC")
    data = data[:22] + stated.to_bytes(4) + data[26:]
    np.testing.assert_array_equal(read(data), SOUND)
    np.testing.assert_array_equal(read(data, start=9000), SOUND[9000:])


@pytest.mark.parametrize(
    "form", [("WAV",), ("AIFF",), ("FLAC",), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3",)]
)
def test_joined_files_are_read_one_after_the_other(form):
    files = [encoded(*form), encoded(*form, sound=SOUND[:9000])]
    apart = np.concatenate([soundfile.read(io.BytesIO(file))[0] for file in files])
    np.testing.assert_allclose(read(b"".join(files)), apart, atol=1e-6)
    with pytest.raises(InputError, match="different sample rates"):
        read(files[0] + encoded(*form, rate=48000))


@pytest.mark.parametrize(("rate", "channels"), [(48000, 2), (44100, 1), (16000, 2), (8000, 1)])
def test_an_mp3_with_no_length_is_read_to_its_end(rate, channels):
    # Noise and then a tone: the first frame's bit rate says little of the rest.
    tone = 0.3 * np.sin(np.arange(40000) / 9)[:, None] * [1, 1]
    data = encoded("MP3", sound=np.concatenate([SOUND[:4000], tone])[:, :channels], rate=rate)
    whole = read(data)
    bare = data[data.index(data[:2], data.index(b"LAME")) :]
    lead = 1105  # the encoder's and decoder's delay, which only the missing header could trim
    sound = read(ID3V2 + bare + ID3V1)
    np.testing.assert_allclose(sound[lead : lead + 44000], whole, atol=1e-5)
    assert len(read(bare + ID3V1 + ID3V2 + bare)) == len(read(data + bare)) == 2 * len(sound)
    with pytest.raises(InputError, match="truncated"):
        read(data[: len(data) // 2])
    with pytest.raises(InputError, match="sound is missing"):
        read(bare + bytes(100) + bare)


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_file_of_six_channels_needs_their_order(subtype):
    hertz = 200 + 200 * np.array([1, 3, 2, 5, 6, 4])  # as ffmpeg stores them
    tones = 0.3 * np.sin(2 * np.pi * np.arange(16000)[:, None] / 16000 * hertz)
    path = opened(encoded("OGG", subtype, tones)).path
    with pytest.raises(InputError, match=r"channels: \[1, 2, 3, 4, 5, 6\]") as refusal:
        Recording.open(path, on_a_line(6))
    pasted = re.search(r"channels: \[(.*?)\]' if it was written by ffmpeg", str(refusal.value))[1]
    audio = next(Recording.open(path, on_a_line(6, pasted)).blocks(16000))
    # Opus takes the last of six for a subwoofer's, and keeps only its bass.
    peaks = np.delete(np.abs(np.fft.rfft(audio)).argmax(1), 3)
    assert peaks.tolist() == [400, 600, 800, 1200, 1400]


def test_four_channels_in_ogg_have_one_order():
    path = opened(encoded("OGG", sound=np.tile(SOUND, 2))).path
    assert Recording.open(path, on_a_line(4)).seconds == 1.5


def test_a_folder_of_crashed_recorders_has_its_full_length():
    for size in (0, 400):
        Path(f"{size}.wav").write_bytes(with_size(encoded("WAV"), "WAV", size))
    assert Recording.open(Path(), on_a_line(2)).lengths == [1.5, 1.5]


@pytest.mark.parametrize("given", [".", "phone.M4A", "renamed.wav"])
def test_an_mp4_file_with_no_index_is_named_as_damaged(given):
    for name in ("phone.M4A", "renamed.wav"):
        Path(name).write_bytes(b"\0\0\0\x18ftypM4A " + bytes(500))
    with pytest.raises(InputError, match=r"truncated or damaged.*ffmpeg"):
        Recording.open(Path(given), on_a_line(2))
