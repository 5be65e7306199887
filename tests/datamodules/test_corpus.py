import logging
from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import InputError
from soundfence.datamodules.corpus import EMBEDDED, Corpus, remove_silence


def write(name, audio=None, rate=16000, kind=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    audio = np.random.default_rng(0).uniform(-0.3, 0.3, rate // 2) if audio is None else audio
    soundfile.write(name, audio, rate, format=kind)


def speakers(folder="corpus"):
    return {split: sorted(found) for split, found in Corpus(Path(folder), True).splits.items()}


def test_timit_is_read_once_and_its_test_speakers_are_halved():
    for name in ("TRAIN/DR1/FAAA0", "TRAIN/DR2/MBBB0", "TEST/DR1/FCCC0", "TEST/DR1/MDDD0"):
        write(f"corpus/TIMIT/{name}/SA1.WAV", kind="NIST")
        write(f"corpus/TIMIT/{name}/SA1.WAV.wav")
    found = speakers()
    assert found["train"] == ["faaa0", "mbbb0"]
    assert sorted(found["valid"] + found["test"]) == ["fccc0", "mddd0"]
    assert len(Corpus(Path("corpus"), True).splits["train"]["faaa0"]) == 1


def test_librispeechs_splits_are_kept_and_no_speaker_is_in_two():
    for split, speaker in (
        ("train-clean-100", 1),
        ("train-other-500", 2),
        ("train-clean-100", 4),
        ("dev-clean", 3),
        ("test-clean", 4),
    ):
        write(f"corpus/{split}/{speaker}/7/{speaker}-7-0.flac")
    assert speakers() == {"train": ["1", "2"], "valid": ["3"], "test": ["4"]}


@pytest.mark.parametrize(
    "pattern", ["corpus/wav/{}/{}.wav", "corpus/{}_{}.wav", "corpus/spk_{}{}.wav"]
)
def test_any_folder_is_split_by_speaker(pattern):
    for speaker in "abcdefghij":
        for take in range(2):
            write(pattern.format(speaker, take))
    found = speakers()
    assert sorted(name[-1] for names in found.values() for name in names) == list("abcdefghij")
    assert [len(names) for names in found.values()] == [8, 1, 1]


def test_bad_files_are_skipped_and_counted_in_one_line(caplog):
    for name in "abc":
        write(f"corpus/{name}/good.wav")
    write("corpus/a/stereo.wav", np.random.default_rng(0).uniform(-1, 1, (44100, 2)), 44100)
    write("corpus/a/silent.wav", np.zeros(16000))
    write("corpus/b/short.wav", np.ones(100))
    Path("corpus/c/broken.wav").write_text("not audio")
    with caplog.at_level(logging.INFO, "soundfence"):
        corpus = Corpus(Path("corpus"), True)
    (line,) = [record.getMessage() for record in caplog.records]
    assert "1 broken, skipped; 1 converted to 16 kHz mono; 1 silent, skipped; 1 too short" in line
    clips = corpus.clips(np.random.default_rng(0), "train", 2, 32000)
    np.testing.assert_allclose(clips.var(1), 1, rtol=1e-3)


def test_pauses_are_removed():
    burst = np.random.default_rng(0).uniform(-0.3, 0.3, 8000)
    for name in "abc":
        write(f"corpus/{name}.wav", np.concatenate([burst, np.zeros(32000), burst]))
    clip = Corpus(Path("corpus"), True).clips(np.random.default_rng(0), "test", 1, 32000)
    assert (clip.reshape(-1, 320).var(1) > 0.1).mean() > 0.9


def test_a_long_file_is_read_in_pieces():
    for name in "abc":
        write(f"corpus/{name}.wav", np.random.default_rng(0).uniform(-0.3, 0.3, 8000 * 70), 8000)
    (pieces,) = Corpus(Path("corpus"), True).splits["test"].values()
    assert [piece.frames / 8000 for piece in pieces] == [17.5] * 4


def test_with_no_training_split_the_test_speakers_stay_apart():
    for name in ("dev-clean/1", "dev-clean/2", "test-clean/3", "test-clean/4"):
        write(f"corpus/{name}/a.wav")
    assert speakers()["test"] == ["3", "4"]


PEOPLE = ["ann", "bob", "cy", "di"]


@pytest.mark.parametrize(
    "pattern",
    [
        "day{take}/{name}/a.wav",
        "2024-05-0{take}/{name}/a.wav",
        "day{take}/wav/{name}/a.wav",
        "day{take}/0{take}/{name}/a.wav",
        "trip{take}/{name}/a.wav",
        "day{take}/{name}_{take}.wav",
        "{name}/session{take}/a.wav",
        "{name}/wav/{take}.wav",
        "{name}/{take}/a.wav",
        "{name}/mic{take}/happy/a.wav",
    ],
)
def test_the_speakers_are_found_above_or_below_the_occasions(pattern, caplog):
    for name in PEOPLE:
        for take in (1, 2, 3):
            write("corpus/" + pattern.format(name=name, take=take))
    with caplog.at_level(logging.INFO, "soundfence"):
        assert sorted(name for names in speakers().values() for name in names) == PEOPLE
    assert (
        "by speaker, taken to be the f" in caplog.text and "ann, bob, cy and others" in caplog.text
    )


def test_numbered_speakers_under_days_are_not_split():
    for day in ("monday", "tuesday", "friday"):
        for number in "123":
            write(f"corpus/{day}/{number}/a.wav")
    assert sorted(speakers().values()) == [["1"], ["2"], ["3"]]


def test_where_either_level_may_be_the_speakers_neither_is_split():
    for name in ("ann/oslo", "bob/oslo", "bob/rome", "cy/bern", "di/riga"):
        write(f"corpus/{name}/a.wav")
    groups = [
        {piece.file.path.parts[1] for pieces in split.values() for piece in pieces}
        for split in Corpus(Path("corpus"), True).splits.values()
    ]
    assert sorted(map(sorted, groups)) == [["ann", "bob"], ["cy"], ["di"]]
    for name in ("cy/oslo", "di/oslo"):
        write(f"corpus/{name}/a.wav")
    with pytest.raises(
        InputError, match="may be the folders ann, bob, cy and others or those inside"
    ):
        speakers()


@pytest.mark.parametrize(("files", "seconds"), [(1, 3), (2, 1), (1, 30), (1, 70), (3, 1)])
def test_no_noise_is_in_two_splits(files, seconds):
    rng = np.random.default_rng(0)
    for number in range(files):
        write(f"noise/{number}.wav", rng.uniform(-0.3, 0.3, 8000 * seconds), 8000)
    Path("noise/link.wav").symlink_to("0.wav")
    write("noise/copy.flac", soundfile.read("noise/0.wav", dtype="int16")[0], 8000)
    heard = []
    for split in Corpus(Path("noise"), False).splits.values():
        pieces = [piece for pieces in split.values() for piece in pieces]
        blocks = [next(p.file.read(p.frames, p.start))[0] for p in pieces]
        heard.append({b[n : n + 4].tobytes() for b in blocks for n in range(len(b) - 4)})
    assert all(heard) and len(set.union(*heard)) == sum(map(len, heard))


def test_too_little_noise_is_refused():
    write("noise/fan.wav")
    with pytest.raises(InputError, match="too little noise"):
        Corpus(Path("noise"), False)


def test_a_crashed_recorders_file_is_used_whole():
    for name in "abc":
        write(f"corpus/{name}.wav")
        data = Path(f"corpus/{name}.wav").read_bytes()
        Path(f"corpus/{name}.wav").write_bytes(data[:40] + bytes(4) + data[44:])
    ((piece,),) = Corpus(Path("corpus"), True).splits["test"].values()
    assert piece.frames == 8000


def test_a_flac_file_with_no_length_is_used_whole_and_a_cut_one_is_skipped():
    for name in "abc":
        write(f"corpus/{name}.flac")
        data = Path(f"corpus/{name}.flac").read_bytes()
        Path(f"corpus/{name}.flac").write_bytes(data[:22] + bytes(4) + data[26:])
    Path("corpus/cut.flac").write_bytes(data[:-2000])
    splits = Corpus(Path("corpus"), True).splits.values()
    assert [piece.frames for split in splits for (piece,) in split.values()] == [8000] * 3


def test_a_corpus_in_m4a_is_named_as_one():
    Path("a.m4a").touch()
    with pytest.raises(InputError, match="format that is not read"):
        speakers(".")


def test_too_little_speech_is_refused():
    write("corpus/only.wav")
    with pytest.raises(InputError, match="at least three"):
        speakers()


def test_the_embedded_corpus_is_small_and_split_by_sentence():
    assert sum(file.stat().st_size for file in EMBEDDED.rglob("*.ogg")) < 2e6
    assert [len(names) for names in speakers(EMBEDDED).values()] == [33, 6, 5]


@pytest.mark.parametrize(("level", "offset"), [(1, 0), (1e-5, 0), (0.01, 0.3)])
def test_pauses_are_removed_at_any_level(level, offset):
    loudness = np.repeat([1, 1e-3, 0.1, 1e-3], 16000)
    signal = level * loudness * np.random.default_rng(0).standard_normal(64000) + offset
    assert len(remove_silence(signal)) == pytest.approx(32000, abs=1600)
