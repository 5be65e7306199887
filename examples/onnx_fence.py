r"""Runs a graph from `soundfence export` with onnxruntime and NumPy alone.

arecord -t raw -f S16_LE -r 16000 -c 4 | python onnx_fence.py fence.onnx ZONE \
    | aplay -f S16_LE -r 16000
"""

import json
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
zone = json.loads(session.get_modelmeta().custom_metadata_map["soundfence"])["zones"].index(
    sys.argv[2]
)
names = [item.name for item in session.get_inputs()]
mics, hop = session.get_inputs()[0].shape
state = [np.zeros(item.shape, np.float32) for item in session.get_inputs()[1:]]

while len(data := sys.stdin.buffer.read(2 * mics * hop)) == 2 * mics * hop:
    audio = np.frombuffer(data, "<i2").reshape(hop, mics).T / np.float32(32768)
    zones, *state = session.run(None, dict(zip(names, [audio, *state], strict=True)))
    sys.stdout.buffer.write(
        (zones[zone] * 32768).round().clip(-32768, 32767).astype("<i2").tobytes()
    )
    sys.stdout.buffer.flush()
