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

    def forward(self, x, cache):
        q, k, v = self.c_attn(x).reshape([len(x), 3, HEADS, -1]).unbind(1)
        if cache is not None:
            k, v = tracer.concat([cache[0], k]), tracer.concat([cache[1], v])
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=cache is None)
        return self.c_proj(heads.flatten(1)), (k, v)


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(
            ("c_fc", nn.Linear(WIDTH, 4 * WIDTH)),
            ("gelu", nn.GELU(approximate=True)),
            ("c_proj", nn.Linear(4 * WIDTH, WIDTH)),
        )

    def forward(self, x, cache):
        attended, cache = self.attn(self.ln_1(x), cache)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), cache


class GPT2(nn.Layer):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(50257, WIDTH), nn.Embedding(1024, WIDTH)
        self.h = nn.LayerList([Block() for _ in range(6)])
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, tokens, caches=None):
        """The logits of the next token, and each block's keys and values so far.

        With `caches`, `tokens` is the one token that they do not hold yet.
        """
        past = 0 if caches is None else len(caches[0][0])
        x = self.wte(tokens) + self.wpe(tracer.arange(past, past + len(tokens)))
        grown = []
        for block, cache in zip(self.h, caches or [None] * len(self.h)):
            x, cache = block(x, cache)
            grown.append(cache)
        return tracer.matmul(self.ln_f(x[-1]), self.wte.weight, transpose_y=True), grown


def pretrained():
    weights = tracer.load(hf_hub_download(CHECKPOINT, "model.safetensors"))
    model = GPT2()
    model.set_state_dict({name: weights[f"transformer.{name}"] for name in model.state_dict()})
    return model.eval()


def load_tokenizer():
    tokenizer = Tokenizer.from_file(hf_hub_download(CHECKPOINT, "tokenizer.json"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on


@tracer.to_static(full_graph=True)
@tracer.no_grad()
def generate(model, tokens, limit):
    """`tokens` and up to `limit` more, chosen greedily."""
    new, caches = tokens, None
    for _ in range(limit):
        logits, caches = model(new, caches)
        new = logits.argmax(0, keepdim=True)
        tokens = tracer.concat([tokens, new])
        if new == END:
            break
    return tokens


def main(text="The best way to learn a language is"):
    tokenizer = load_tokenizer()
    prompt = tracer.to_tensor(tokenizer.encode(text).ids)
    print(tokenizer.decode(generate(pretrained(), prompt, 40).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
