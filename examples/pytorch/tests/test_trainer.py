"""ppo.py on tiny random models, which need no download."""

import functools
import math
import os

import pytest
import tokenizers
import torch
import transformers

import lockstep_torch as ls
import ppo
from trainer.comparison import Comparison
from trainer.loop import Trainer
from trainer.models import Reward
from trainer.options import parse_options
from trainer.plain_step import PlainUpdate
from trainer.prompts import read_prompts
from trainer.rollouts import Sampler

WORDS = ["<end>", "good", "bad", "film", "plot", "\n"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="plot")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", pad_token="<end>"
    )
    config = transformers.GPT2Config(
        vocab_size=len(WORDS),
        n_positions=32,
        n_embd=16,
        n_layer=2,
        n_head=2,
        initializer_range=0.2,
        id2label={0: "NEGATIVE", 1: "POSITIVE"},
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=0,
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder / "policy")
    transformers.GPT2ForSequenceClassification(config).save_pretrained(folder / "reward")
    for name in ("policy", "reward"):
        tokenizer.save_pretrained(folder / name)
    (folder / "prompts.txt").write_text("film\ngood film plot\n")
    return folder


@pytest.fixture
def flags(folder, tmp_path):
    return [
        *("--model", str(folder / "policy"), "--reward-model", str(folder / "reward")),
        *("--prompts", str(folder / "prompts.txt"), "--plot", str(tmp_path / "plot.png")),
        *("--steps", "2", "--learning-rate", "0.01", "--compare"),
    ]


@pytest.mark.parametrize("more", [[], ["--train-blocks", "0", "--temperature", "0.7"]])
@pytest.mark.parametrize("algorithm", ["ppo", "grpo"])
def test_both_sides_agree(flags, algorithm, more, capsys, tmp_path):
    assert ppo.main([*flags, *more, "--algorithm", algorithm]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("compared 4 updates: agree;")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        ("token_logprobs", {"temperature": 1.05}),
        ("kl_rewards", {"beta": 0.1}),
        ("gae", {"lam": 0.9}),
        ("whiten", {"unbiased": False}),
        ("logits_loss", {"clip_high": 0.3}),
        ("value_loss", {"aggregation": "seq_mean_token_mean"}),
        ("group_advantages", {"scale": "none"}),
        ("linear_logprobs", {"soft_cap": 1}),
        ("linear_loss", {"kl_weight": 1}),
    ],
)
def test_compare_notices_a_wrong_option(flags, capsys, monkeypatch, function, fault):
    right = getattr(ls, function)
    monkeypatch.setattr(ls, function, lambda *args, **options: right(*args, **options | fault))
    algorithm = (
        "grpo" if function in ("group_advantages", "linear_logprobs", "linear_loss") else "ppo"
    )
    assert ppo.main([*flags, "--algorithm", algorithm]) == 1
    assert "DISAGREE" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    ("loss", "gradient", "ties", "agrees"),
    [
        (1, 1, 0, True),
        (1.001, 1, 0, False),
        (math.nan, 1, 0, False),
        (1, 1.01, 0, False),
        (1, math.nan, 0, False),
        (1, 1.01, 1, True),
        (1.001, 1.01, 1, False),
        (1, math.nan, 1, False),
    ],
)
def test_only_a_tie_excuses_a_gradient_and_nothing_a_loss(loss, gradient, ties, agrees):
    weight, comparison = torch.zeros(1), Comparison()
    for actual_loss, actual_gradient in [(1, 1), (loss, gradient)]:
        weight.grad = torch.tensor([float(actual_gradient)])
        comparison.add(actual_loss, {"w": weight}, PlainUpdate(1, {"w": torch.ones(1)}, ties))
    assert comparison.agrees == agrees


@pytest.mark.parametrize("algorithm", ["ppo", "grpo"])
def test_the_reward_rises(flags, capsys, monkeypatch, algorithm):
    flags = ["--algorithm", algorithm, *flags]

    def count_good(_, texts):
        return torch.tensor([text.count("good") / 12 for text in texts])

    monkeypatch.setattr(Reward, "__call__", count_good)
    assert ppo.main([*flags[:-1], "--steps", "20", "--rollouts", "32", "--micro-batch", "32"]) == 0
    words = capsys.readouterr().out.partition("mean reward: ")[2].split()
    first, last = float(words[0]), float(words[words.index("steps,") + 1])
    assert last > first + 0.3


@pytest.mark.parametrize("kept", [0, 3], ids=["an empty rank", "uneven ranks"])
@pytest.mark.usefixtures("backward_after_fork")
@pytest.mark.parametrize("algorithm", ["ppo", "grpo"])
def test_two_ranks_agree_with_gloo_and_keep_equal_weights(
    two_ranks, flags, monkeypatch, kept, algorithm
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    options, sample = parse_options([*flags, "--algorithm", algorithm]), Sampler.sample

    def drop_more_on_rank_1(sampler):
        rollouts, texts = sample(sampler)
        return (rollouts[:kept] if os.environ["RANK"] == "1" else rollouts), texts

    monkeypatch.setattr(Sampler, "sample", drop_more_on_rank_1)
    join_gloo = functools.partial(
        torch.distributed.init_process_group, "gloo", f"file://{options.plot}.store", world_size=2
    )

    def body(comm):
        join_gloo(rank=comm.rank)
        try:
            trainer = Trainer(comm, read_prompts(options.prompts), options)
            assert trainer.run()
        finally:
            torch.distributed.destroy_process_group()
        for weight in trainer.parameters.values():
            assert torch.equal(*ls.all_gather(comm, weight))

    two_ranks(body)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--response-tokens", "30"], "line 2 of --prompts"),
        (["--train-blocks", "3"], "--train-blocks is 3"),
        (["--reward-label", "joy"], "--reward-label is 'joy'; give one of NEGATIVE, POSITIVE"),
        (["--model", "{folder}"], "which cannot be loaded"),
        (["--reward-model", "{folder}/policy"], "which lacks score.weight; give"),
    ],
)
def test_bad_input_is_refused_before_training(flags, folder, capsys, more, message):
    assert ppo.main(flags + [each.format(folder=folder) for each in more]) == 2
    assert message in capsys.readouterr().err
