"""The two failures, and the logits, of models from the Hugging Face hub."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import lockstep_torch as ls
from reference import close, leaf

pytestmark = pytest.mark.downloads
EXAMPLE = Path(__file__).parents[1]


def output_of(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=EXAMPLE, text=True, timeout=600)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 4e-3)])
def test_distilgpt2_as_it_comes(dtype, tolerance):
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    ls.check_embeddings(model, "actor")
    batch = tokenizer(["The film was good.", "Dull"], padding=True, return_tensors="pt")
    logits = model(**batch).logits[:, :-1]
    tokens, mask, exact = batch.input_ids[:, 1:], batch.attention_mask[:, 1:], leaf(logits)
    actual = ls.token_logprobs(logits, tokens, mask=mask)
    expected = exact.log_softmax(2).gather(2, tokens[..., None])[..., 0] * mask
    close(actual, expected, 2e-6)
    close(*torch.autograd.grad((actual + expected).sum(), [logits, exact]), tolerance)


def test_a_small_critic():
    output = output_of("small_critic.py")
    assert "'critic' has 512 positions" in output
    assert "'critic' has a vocabulary of 30522, but 'actor' can generate token 50256" in output
    assert "critic.distilbert.embeddings.word_embeddings" in output


def test_uneven_ranks():
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    output = output_of(*launch, "--nproc-per-node", "2", "uneven_ranks.py")
    waits = re.findall(r"lockstep, rank \d.* after (\S+) s", output)
    assert [float(seconds) < 1 for seconds in waits] == [True, True]
    source = (EXAMPLE / "uneven_ranks.py").read_text().splitlines()
    named = re.findall(r"  rank \d: (\w+).* at uneven_ranks\.py:(\d+)", output)
    assert [call for call, _ in named] == ["whiten", "all_gather"] * 2
    assert all(f"ls.{call}(" in source[int(line) - 1] for call, line in named)
