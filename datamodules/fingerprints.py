"""Short digests that tell whether data is the same, wherever it now lies."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .corpus import open_corpus

SAMPLED_FILES, SAMPLED_PLACES, SAMPLED_BYTES = 256, 8, 4096


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def files_fingerprint(files: Sequence[Path]) -> str:
    """Of every file's size, and of samples of their bytes: a corpus may be too large to read."""
    sizes = [file.stat().st_size for file in files]
    samples = hashlib.sha256()
    for place in range(0, len(files), len(files) // SAMPLED_FILES + 1):
        with files[place].open("rb") as file:
            for part in range(SAMPLED_PLACES):
                file.seek(part * sizes[place] // SAMPLED_PLACES)
                samples.update(file.read(SAMPLED_BYTES))
    return digest([sizes, samples.hexdigest()])


def corpus_fingerprint(folder: str, is_speech: bool) -> str:
    """Names count too, since they decide the speakers and the splits."""
    # Called as the scenes call it, or its cache would index the folder again.
    corpus = open_corpus(folder) if is_speech else open_corpus(folder, is_speech=False)
    speakers = [pieces for split in corpus.splits.values() for pieces in split.values()]
    files = sorted({piece.file.path for pieces in speakers for piece in pieces})
    names = [file.relative_to(corpus.folder).as_posix() for file in files]
    return digest([names, files_fingerprint(files)])
