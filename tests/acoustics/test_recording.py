from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from soundfence.acoustics import InputError, Layout
from soundfence.acoustics.folders import match_files
from soundfence.acoustics.recording import Recording
from soundfence.acoustics.stft import istft, stft

PAIR = Layout.from_dict({"mics": [[0, 0, 1], [1, 0, 1]]})


def tones(rate, seconds=1.0):
    return 0.4 * np.sin(2 * np.pi * np.arange(int(rate * seconds))[:, None] / rate * [440, 1000])


def read(path, layout=PAIR):
    return np.concatenate(list(Recording.open(Path(path), layout).blocks(3000)), axis=1)


@pytest.mark.parametrize(
    ("name", "rate", "kind", "subtype", "within_db"),
    [
        ("a.wav", 8000, "WAV", "PCM_16", -70),
        ("réunion 1.WAV", 44100, "WAV", "PCM_24", -70),
        ("a.wav", 96000, "WAVEX", "PCM_32", -70),
        ("a.FLAC", 48000, "FLAC", "PCM_24", -70),
        ("SA1.WAV", 16000, "NIST", "PCM_16", -70),
        ("a.ogg", 22050, "OGG", "VORBIS", -25),
    ],
)
def test_any_format_and_rate_gives_the_same_samples(name, rate, kind, subtype, within_db, error_db):
    soundfile.write(name, tones(rate), rate, subtype, format=kind)
    audio = read(name)
    assert audio.shape == (2, 16000)
    assert error_db(audio[:, 500:-500], tones(16000).T[:, 500:-500]) < within_db


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "NIST", "AIFF", "RF64", "W64"])
def test_a_truncated_file_is_refused(kind):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (48000, 2))
    soundfile.write("whole", noise, 16000, format=kind)
    assert read("whole").shape == (2, 48000)
    Path("cut").write_bytes(Path("whole").read_bytes()[: Path("whole").stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="truncated"):
        read("cut")


def test_a_wav_from_a_pipe_has_no_length_and_is_read():
    soundfile.write("a.wav", tones(16000), 16000)
    data = bytearray(Path("a.wav").read_bytes())
    data[4:8] = data[40:44] = b"\xff\xff\xff\xff"
    Path("a.wav").write_bytes(data)
    assert read("a.wav").shape == (2, 16000)


def test_nan_and_a_wrong_channel_count_are_refused():
    soundfile.write("nan.wav", np.full((100, 2), np.nan), 16000, "FLOAT")
    with pytest.raises(InputError, match="NaN"):
        read("nan.wav")
    soundfile.write("three.wav", np.zeros((100, 3)), 16000)
    with pytest.raises(InputError, match="3 channels but the layout has 2"):
        read("three.wav")
    with pytest.raises(InputError, match="transpose"):
        Recording.from_array(np.zeros((100, 2)), 16000, PAIR)


def folder_of(*names):
    for name in names:
        soundfile.write(name, np.zeros(10), 16000, format="WAV")
    return Path()


def named(*names):
    return Layout.from_dict({"mics": {name: [place, 0] for place, name in enumerate(names)}})


def test_files_go_in_natural_order_past_stray_ones():
    folder = folder_of("ch10.wav", "ch2.WAV", "mixdown.wav", "notes.txt", "._ch2.wav")
    assert [file.name for file in match_files(folder, PAIR)] == ["ch2.WAV", "ch10.wav"]


def test_files_are_matched_by_name():
    folder = folder_of("take3_Door.wav", "take3_mic_01.wav", "take3_mic_10.wav", "old.wav")
    files = match_files(folder, named("mic10", "door", "Mic1"))
    assert [file.stem for file in files] == ["take3_mic_10", "take3_Door", "take3_mic_01"]


def test_a_misspelt_name_does_not_fall_back_to_a_wrong_order():
    with pytest.raises(InputError, match="no file named after the microphone 'window'"):
        match_files(folder_of("door.wav", "windw.wav"), named("window", "door"))


def test_a_stray_file_does_not_stand_in_for_a_missing_node():
    folder = folder_of("mic1.wav", "mic2.wav", "mic4.wav", "mixdown.wav")
    with pytest.raises(InputError, match="3 numbered files and mixdown"):
        match_files(folder, Layout(np.eye(4)[:, :3]))


def test_an_mp3_reads_in_blocks_as_it_does_whole():
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (80000, 2))
    soundfile.write("a.mp3", noise * np.sin(np.arange(80000) / 999)[:, None], 16000)
    np.testing.assert_allclose(read("a.mp3"), soundfile.read("a.mp3")[0].T, atol=1e-6)


def test_a_folder_may_mix_rates_and_lengths(error_db):
    soundfile.write("1.wav", tones(48000)[:, 0], 48000)
    soundfile.write("2.flac", tones(8000, 0.5)[:, [1, 1]], 8000)
    audio = read(".")
    assert audio.shape == (2, 16000)
    assert error_db(audio[:, 500:7500], tones(16000).T[:, 500:7500]) < -60


@pytest.mark.parametrize(("samples", "power"), [(1000, 1.0), (2048, 0.5)])
def test_the_stft_is_torchs_and_inverts(samples, power):
    audio = torch.randn(3, samples, generator=torch.Generator().manual_seed(0))
    window = torch.hann_window(512) ** power
    theirs = torch.stft(audio, 512, 256, window=window, pad_mode="constant", return_complex=True).mT
    ours = stft(audio, power=power)
    torch.testing.assert_close(ours[:, : theirs.shape[1]], theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(istft(ours, samples, power), audio, atol=1e-5, rtol=0)


def test_a_file_that_ends_early_keeps_its_offset_in_every_later_block(tmp_path):
    for name, samples in (("1.wav", 4000), ("2.wav", 1500)):
        soundfile.write(tmp_path / name, np.full(samples, 0.25), 16000, subtype="FLOAT")
    blocks = list(Recording.open(tmp_path, None).blocks(1000))
    assert len(blocks) == 4 and (np.concatenate(blocks, axis=1) == 0.25).all()
