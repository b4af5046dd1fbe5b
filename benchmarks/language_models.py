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


def torch_vectors(original, texts):
    """The embeddings of lists of token ids, padded to the longest."""
    tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), batch_first=True)
    real = tokens != 0
    rows = original(tokens, real).last_hidden_state
    mean = (rows * real[..., None]).sum(1) / real.sum(1, keepdim=True)
    return torch.nn.functional.normalize(mean).numpy()


def our_vectors(model, texts):
    return minilm.encode(model, tracer.Ragged.from_list(texts)).numpy()


def encoding(model, original, sentences: int, words: int) -> list[Row]:
    counts = np.linspace(words, words // 2, sentences).astype(int)
    texts = [" ".join((TEXT * 4).split()[:count]) for count in counts]
    ids = minilm.tokenize(minilm.load_tokenizer(), texts).to_list()
    workload = f"MiniLM, {sentences} x {max(map(len, ids))} tokens"
    return against_torch(
        workload, lambda: our_vectors(model, ids), lambda: torch_vectors(original, ids)
    )


def decoding(model, original, given: int, limit: int) -> list[Row]:
    prompt = gpt2.load_tokenizer().encode(TEXT * 4).ids[:given]

    def ours():
        return gpt2.generate(model, tracer.to_tensor(prompt), limit).tolist()[given:]

    def theirs():  # a bare loop, without the bookkeeping of `generate`
        tokens, cache, fresh = [], None, torch.tensor([prompt])
        while len(tokens) < limit and gpt2.END not in tokens[-1:]:
            result = original(fresh, past_key_values=cache, use_cache=True, logits_to_keep=1)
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
