"""Continue a text with the pretrained distilgpt2. The whole decoding loop is one Program.

pip install huggingface_hub tokenizers
python examples/gpt2.py "The best way to learn a language is"
"""

import sys

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tracer
import tracer.nn.functional as F
from tracer import nn

CHECKPOINT = "distilbert/distilgpt2"
END = 50256
WIDTH, HEADS = 768, 12


class Attention(nn.Layer):
    def __init__(self):
        super().__init__()
        self.c_attn = nn.Linear(WIDTH, 3 * WIDTH)
        self.c_proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, positions, cache):
        keys, values = cache
        q, k, v = self.c_attn(x).reshape([len(x), 3, HEADS, -1]).unbind(1)
        keys[positions], values[positions] = k, v
        earlier = tracer.arange(len(keys)) <= positions[:, None]
        return self.c_proj(F.scaled_dot_product_attention(q, keys, values, earlier).flatten(1))


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(
            ("c_fc", nn.Linear(WIDTH, 4 * WIDTH)),
            ("gelu", nn.GELU(approximate=True)),
            ("c_proj", nn.Linear(4 * WIDTH, WIDTH)),
        )

    def forward(self, x, positions, cache):
        x = x + self.attn(self.ln_1(x), positions, cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Layer):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(50257, WIDTH), nn.Embedding(1024, WIDTH)
        self.h = nn.LayerList([Block() for _ in range(6)])
        self.ln_f = nn.LayerNorm(WIDTH)

    def empty_caches(self, size):
        """Keys and values for each block. A compiled loop keeps its shapes, so they never grow."""
        shape = [size, HEADS, WIDTH // HEADS]
        return [(tracer.zeros(shape), tracer.zeros(shape)) for _ in self.h]

    def forward(self, tokens, positions, caches):
        """The logits of the token that follows `tokens`, which are added to the caches."""
        x = self.wte(tokens) + self.wpe(positions)
        for block, cache in zip(self.h, caches):
            x = block(x, positions, cache)
        return tracer.matmul(self.ln_f(x[-1]), self.wte.weight, transpose_y=True)


def pretrained():
    weights = tracer.load(hf_hub_download(CHECKPOINT, "model.safetensors"))
    model = GPT2()
    model.set_state_dict({name: weights[f"transformer.{name}"] for name in model.state_dict()})
    return model.eval()


def load_tokenizer():
    return Tokenizer.from_file(hf_hub_download(CHECKPOINT, "tokenizer.json"))


@tracer.to_static(full_graph=True)
@tracer.no_grad()
def generate(model, prompt, limit):
    """Room for `limit` tokens after `prompt`, filled greedily, and how many of them are used."""
    caches = model.empty_caches(len(prompt) + limit)
    tokens = tracer.zeros([limit], "int64")
    token = model(prompt, tracer.arange(len(prompt)), caches).argmax()
    tokens[0] = token
    count = tracer.ones([], "int64")
    while count < limit:
        if token == END:
            break
        position = len(prompt) + count - 1
        token = model(token[None], position[None], caches).argmax()
        tokens[count] = token
        count += 1
    return tokens, count


def main(text="The best way to learn a language is"):
    tokenizer = load_tokenizer()
    tokens, count = generate(pretrained(), tracer.to_tensor(tokenizer.encode(text).ids), 40)
    print(text + tokenizer.decode(tokens[:count].tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
