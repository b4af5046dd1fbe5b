"""Embed sentences with the pretrained all-MiniLM-L6-v2, then fine-tune it for a few steps.

pip install huggingface_hub tokenizers
python examples/minilm.py
"""

import json
import re
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
RENAMES = {
    r"embeddings\.LayerNorm": "norm",
    r"embeddings\.(\w+)_embeddings": r"\1",
    r"\.layer\.": ".layers.",
    r"attention\.self\.(.)\w+": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "linear1",
    r"output\.dense": "linear2",
    r"output\.LayerNorm": "norm2",
}
PAIRS = [
    ("Where is my parcel?", "Follow the tracking link in your confirmation email."),
    ("It arrived in pieces.", "Send us a photo, and we will replace it."),
    ("I can't get in.", "Choose a new password on the sign-in page."),
    ("You took the money twice.", "The second charge is refunded within three days."),
]


class MiniLM(nn.Layer):
    def __init__(self, dropout, width=384):
        super().__init__()
        self.word = nn.Embedding(30522, width)
        self.position = nn.Embedding(512, width)
        self.token_type = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width, epsilon=1e-12)
        self.dropout = nn.Dropout(dropout)
        layer = nn.TransformerEncoderLayer(
            width, 12, 4 * width, dropout, "gelu", act_dropout=0.0, layer_norm_eps=1e-12
        )
        self.encoder = nn.TransformerEncoder(layer, 6)

    def forward(self, tokens):
        """A unit vector for each sequence of the Ragged `tokens`."""
        x = self.word(tokens) + self.token_type.weight[0] + self.position(tokens.positions)
        x = self.encoder(self.dropout(self.norm(x)))
        return F.normalize(F.sequence_pool(x, "average"))


def pretrained(dropout=0.1):
    state = {}
    for name, weight in tracer.load(hf_hub_download(CHECKPOINT, "model.safetensors")).items():
        if name.startswith("pooler") or name.endswith("position_ids"):
            continue
        for theirs, ours in RENAMES.items():
            name = re.sub(theirs, ours, name)
        is_linear = name.startswith("encoder") and weight.ndim == 2
        state[name] = weight.T if is_linear else weight  # torch stores [out, in]
    model = MiniLM(dropout)
    model.set_state_dict(state)
    return model.eval()


def load_tokenizer():
    settings = json.loads(Path(hf_hub_download(CHECKPOINT, "tokenizer.json")).read_bytes())
    settings["truncation"]["max_length"], settings["padding"] = 256, None
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on


def tokenize(tokenizer, sentences):
    return Ragged.from_list([row.ids for row in tokenizer.encode_batch(sentences)])


@tracer.to_static(full_graph=True)
def encode(model, tokens):
    with tracer.no_grad():
        return model(tokens)


@tracer.to_static(full_graph=True)
def train_step(model, optimizer, tokens):
    """Sequences are questions and their answers in turn. Each question should pick its own."""
    vectors = model(tokens)
    scores = 20 * vectors[0::2] @ vectors[1::2].T
    loss = F.cross_entropy(scores, tracer.arange(len(scores)))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


def main():
    model = pretrained()
    batch = tokenize(load_tokenizer(), [sentence for pair in PAIRS for sentence in pair])

    def show_similarities():
        vectors = encode(model.eval(), batch).numpy()
        for (question, _), row in zip(PAIRS, vectors[0::2] @ vectors[1::2].T):
            print(f"{question:28}", *[f"{similarity:5.2f}" for similarity in row])

    show_similarities()
    optimizer = tracer.optimizer.AdamW(2e-5, parameters=model.train().parameters())
    for step in range(5):
        print(f"step {step}: loss {train_step(model, optimizer, batch).item():.4f}")
    show_similarities()


if __name__ == "__main__":
    main()
