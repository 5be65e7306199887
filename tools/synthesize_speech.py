"""Rebuild the embedded corpus from sentences.txt with three public-domain Piper voices.

Needs `pip install piper-tts huggingface_hub soundfile soxr`.
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
HERE = Path(__file__).parent
CORPUS = HERE.parent / "datamodules" / "speech"


def main() -> None:
    sentences = (HERE / "sentences.txt").read_text().splitlines()
    for name, file in VOICES.items():
        hf_hub_download("rhasspy/piper-voices", file + ".json")
        voice = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", file))
        for number, sentence in enumerate(sentences):
            audio = np.concatenate([part.audio_float_array for part in voice.synthesize(sentence)])
            audio = 0.7 * soxr.resample(audio, voice.config.sample_rate, 16000)
            split = {3: "valid", 7: "test"}.get(number % 8, "train")
            # The folder that other corpora give to a speaker holds one sentence here.
            path = CORPUS / split / f"sentence{number:02}" / f"{name}.ogg"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, audio, 16000, subtype="OPUS", compression_level=0.91)


if __name__ == "__main__":
    main()
