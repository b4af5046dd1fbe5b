"""Train a small classifier of questions, and export it. `intent_from_onnx.py` then serves it.

pip install '.[onnx]'
python examples/intent_to_onnx.py
python examples/intent_from_onnx.py "Is my parcel lost?"
"""

import json
import re
import sys
from pathlib import Path

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.static import InputSpec

QUESTIONS = {
    "delivery": [
        "Where is my parcel?",
        "The parcel is late",
        "Has my order been lost in the post?",
    ],
    "refund": ["I want my money back", "When is the refund paid?", "You charged my card twice"],
    "account": ["I forgot my password", "How do I change my email?", "My account is locked"],
}


class Intent(nn.Layer):
    def __init__(self, words, classes):
        super().__init__()
        self.embed = nn.Embedding(words, 64)
        self.out = nn.Linear(128, classes)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.out(
            tracer.concat([F.sequence_pool(x, "average"), F.sequence_pool(x, "max")], 1)
        )


def main(folder="run"):
    texts = [re.findall(r"\w+", text.lower()) for texts in QUESTIONS.values() for text in texts]
    words = sorted({word for text in texts for word in text})
    tokens = Ragged.from_list([[words.index(word) for word in text] for text in texts])
    labels = tracer.to_tensor([i for i, texts in enumerate(QUESTIONS.values()) for _ in texts])

    tracer.seed(0)
    model = Intent(len(words), len(QUESTIONS))
    optimizer = tracer.optimizer.Adam(0.02, parameters=model.parameters())

    @tracer.to_static
    def step():
        F.cross_entropy(model(tokens), labels).backward()
        optimizer.step()
        optimizer.clear_grad()

    for _ in range(50):
        step()

    tracer.onnx.export(model, Path(folder, "intent"), [InputSpec([None], "int64", lod_level=1)])
    Path(folder, "intent.json").write_text(json.dumps({"words": words, "classes": [*QUESTIONS]}))
    print(f"Wrote intent.onnx and intent.json in {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
