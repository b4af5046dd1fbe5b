"""The MiniLM and distilgpt2 examples against their originals in eager torch, on the same inputs."""

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM

import tracer
from benchmarks.harness import Row, measure, report, rows_against
from examples import gpt2, minilm

TEXT = (
    "The lighthouse stood on a rock two miles from the shore, and for most of the winter no boat "
    "could reach it. Its keepers trimmed the lamp, wrote down the weather, and counted the ships. "
)
BATCHES = [(1, 12), (32, 24), (16, 100)]  # sentences, and words in the longest
DECODINGS = [(8, 32), (128, 32)]  # tokens given, and tokens asked for


def against_torch(workload, ours, theirs) -> list[Row]:
    with torch.inference_mode():
        np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
        seconds = measure({"tracer": ours, "torch": theirs}, turn_seconds=0.2, pause_seconds=0.05)
    return rows_against(workload, seconds, "torch", {"tracer": 1.0})


def encoding(model, original, sentences: int, words: int) -> list[Row]:
    counts = np.linspace(words, words // 2, sentences).astype(int)
    texts = [" ".join((TEXT * 4).split()[:count]) for count in counts]
    tokens, lengths = (x.numpy() for x in minilm.tokenize(minilm.load_tokenizer(), texts))
    tokens = tokens[:, : lengths.max()]  # torch has no reason to pad further
    mask = np.arange(tokens.shape[1]) < lengths[:, None]

    def ours():
        return minilm.encode(model, tracer.to_tensor(tokens), tracer.to_tensor(lengths)).numpy()

    def theirs():
        real = torch.tensor(mask)
        rows = original(torch.tensor(tokens), real).last_hidden_state
        mean = (rows * real[..., None]).sum(1) / real.sum(1, keepdim=True)
        return torch.nn.functional.normalize(mean).numpy()

    return against_torch(f"MiniLM, {sentences} x {tokens.shape[1]} tokens", ours, theirs)


def decoding(model, original, given: int, limit: int) -> list[Row]:
    prompt = gpt2.load_tokenizer().encode(TEXT * 4).ids[:given]

    def ours():
        tokens, count = gpt2.generate(model, tracer.to_tensor(prompt), limit)
        return tokens.tolist()[: count.item()]

    def theirs():  # a bare loop, without the bookkeeping of `generate`
        tokens, cache, fresh = [], None, torch.tensor([prompt])
        while len(tokens) < limit and gpt2.END not in tokens[-1:]:
            result = original(fresh, cache=cache, use_cache=True, logits_to_keep=1)
            cache, fresh = result.past_key_values, result.logits.argmax(-1)
            tokens.append(fresh.item())
        return tokens

    return against_torch(f"distilgpt2, {limit} tokens after {given}", ours, theirs)


def run() -> list[Row]:
    encoders = minilm.pretrained(), AutoModel.from_pretrained(minilm.CHECKPOINT)
    rows = [row for batch in BATCHES for row in encoding(*encoders, *batch)]
    decoders = gpt2.pretrained(), AutoModelForCausalLM.from_pretrained(gpt2.CHECKPOINT)
    return rows + [row for sizes in DECODINGS for row in decoding(*decoders, *sizes)]


if __name__ == "__main__":
    report(run())
