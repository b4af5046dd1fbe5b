"""Answer a question with what `intent_to_onnx.py` wrote. This needs neither tracer nor JAX.

pip install onnxruntime
python examples/intent_from_onnx.py "Is my parcel lost?"
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def main(question="Is my parcel lost?", folder="run"):
    names = json.loads(Path(folder, "intent.json").read_text())
    words = names["words"]
    ids = [words.index(word) for word in re.findall(r"\w+", question.lower()) if word in words]
    batch = {"tokens": np.array(ids, "int64"), "tokens_offsets": np.array([0, len(ids)], "int32")}
    (logits,) = onnxruntime.InferenceSession(Path(folder, "intent.onnx")).run(None, batch)
    print(names["classes"][logits[0].argmax()])


if __name__ == "__main__":
    main(*sys.argv[1:])
