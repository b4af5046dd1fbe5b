"""MiniLM on Banking77's test questions, in batches of 64, with no padding, against eager torch.

tracer takes them in the file's order. torch takes them in that order, padded, and sorted by length.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel

from benchmarks.harness import Row, report, rows_against
from benchmarks.intent import BANKING77
from benchmarks.language_models import our_vectors, torch_vectors
from examples import minilm
from tracer.demo.compiles import CompileCounter
from tracer.demo.corpus import stdlib_docstrings
from tracer.demo.table import Columns, read_examples

BATCH_SIZE, TURNS = 64, 7
OURS, PADDED, SORTED = "tracer, Ragged", "torch, padded", "torch, sorted by length"


def batches_of(ids):
    return [ids[start : start + BATCH_SIZE] for start in range(0, len(ids), BATCH_SIZE)]


@torch.inference_mode()
def run(folder: Path = BANKING77) -> list[Row]:
    if not folder.is_dir():
        print(f"There is no {folder}, so the demo's docstrings stand in.", file=sys.stderr)
    examples = (
        read_examples(folder / "test.csv", Columns()) if folder.is_dir() else stdlib_docstrings()
    )
    ids = minilm.tokenize(minilm.load_tokenizer(), [text for text, _ in examples]).to_list()
    model, original = minilm.pretrained(), AutoModel.from_pretrained(minilm.CHECKPOINT)
    contenders = {
        PADDED: (torch_vectors, original, batches_of(ids)),
        SORTED: (torch_vectors, original, batches_of(sorted(ids, key=len))),
        OURS: (our_vectors, model, batches_of(ids)),
    }
    with CompileCounter() as compiles:
        begun = time.perf_counter()
        for batch in batches_of(ids):
            our_vectors(model, batch)
        first_pass = time.perf_counter() - begun
    torch_vectors(original, ids[:BATCH_SIZE])
    seconds, vectors = dict.fromkeys(contenders, 0.0), {name: [] for name in contenders}
    for turn in range(TURNS):
        for name, (embed, net, batches) in contenders.items():
            time.sleep(0.05)
            begun = time.perf_counter()
            vectors[name] += [embed(net, batch) for batch in batches[turn::TURNS]]
            seconds[name] += time.perf_counter() - begun
    np.testing.assert_allclose(*(np.concatenate(vectors[x]) for x in (OURS, PADDED)), atol=1e-5)
    title = f"MiniLM, {len(ids):,} texts"
    return [
        *rows_against(title, seconds, PADDED, {OURS: 2.0}),
        Row(title, OURS, seconds[OURS], seconds[SORTED] / seconds[OURS], 1.2, SORTED),
        Row(
            f"{title}, first pass with compiling",
            OURS,
            first_pass,
            seconds[PADDED] / first_pass,
            None,
            PADDED,
        ),
        Row(f"{title}, compiles", OURS, ratio=compiles.count),
    ]


if __name__ == "__main__":
    report(run())
