"""The MiniLM and distilgpt2 examples agree with their originals in torch, and run as scripts."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import tracer

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_script(name, *arguments):
    """The variables that `python examples/<name> <arguments>` leaves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def torch_vectors(model, batch):
    real = batch["attention_mask"][..., None]
    rows = model(**batch).last_hidden_state
    return torch.nn.functional.normalize((rows * real).sum(1) / real.sum(1))


def test_minilm_gives_torchs_embeddings_and_fine_tunes_like_it():
    minilm = runpy.run_path(str(EXAMPLES / "minilm.py"))
    sentences = [sentence for pair in minilm["PAIRS"] for sentence in pair]
    ours = minilm["pretrained"](dropout=0.0)
    batch = minilm["tokenize"](minilm["load_tokenizer"](), sentences)
    theirs = AutoModel.from_pretrained(minilm["CHECKPOINT"]).eval()
    tokenizer = AutoTokenizer.from_pretrained(minilm["CHECKPOINT"])
    their_batch = tokenizer(sentences, padding=True, return_tensors="pt")

    before = torch_vectors(theirs, their_batch).detach().numpy()
    np.testing.assert_allclose(minilm["encode"](ours, batch).numpy(), before, atol=1e-5)

    optimizer = tracer.optimizer.AdamW(2e-5, parameters=ours.parameters())
    losses = [minilm["train_step"](ours, optimizer, batch).item() for _ in range(3)]
    their_optimizer, expected = torch.optim.AdamW(theirs.parameters(), 2e-5), []
    for _ in range(3):
        vectors = torch_vectors(theirs, their_batch)
        scores = 20 * vectors[0::2] @ vectors[1::2].T
        loss = torch.nn.functional.cross_entropy(scores, torch.arange(len(scores)))
        their_optimizer.zero_grad()
        loss.backward()
        their_optimizer.step()
        expected.append(loss.item())

    after = torch_vectors(theirs, their_batch).detach().numpy()
    assert np.abs(after - before).max() > 1e-2
    np.testing.assert_allclose(losses, expected, rtol=2e-3)
    np.testing.assert_allclose(minilm["encode"](ours, batch).numpy(), after, atol=1e-4)


def test_the_minilm_script_lowers_its_loss(capsys):
    run_script("minilm.py")
    lines = capsys.readouterr().out.splitlines()
    losses = [float(line.split()[-1]) for line in lines if line.startswith("step")]
    assert len(losses) == 5 and losses[-1] < losses[0]


def test_distilgpt2_decodes_torchs_tokens_in_one_program(capsys):
    text = "The best way to learn a language is"
    gpt2 = run_script("gpt2.py", text)
    printed = capsys.readouterr().out
    tokenizer = AutoTokenizer.from_pretrained(gpt2["CHECKPOINT"])
    theirs = AutoModelForCausalLM.from_pretrained(gpt2["CHECKPOINT"])

    def their_tokens(prompt):
        ids = torch.tensor([prompt])
        found = theirs.generate(ids, max_new_tokens=40, do_sample=False, pad_token_id=0)
        return found[0, len(prompt) :].tolist()

    endless = their_tokens(tokenizer.encode(text))
    assert len(endless) == 40
    assert printed == f"{text}{tokenizer.decode(endless)}\n"

    prompt = tokenizer.encode("This material may not be published, broadcast")
    ending = their_tokens(prompt)
    assert 2 < len(ending) < 40 and ending[-1] == gpt2["END"]
    arguments = gpt2["pretrained"](), tracer.to_tensor(prompt), 40
    assert gpt2["generate"](*arguments).tolist() == prompt + ending
    assert [op.type for op in gpt2["generate"].program(*arguments).walk()].count("while") == 1
