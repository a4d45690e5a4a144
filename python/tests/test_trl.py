"""lockstep's GRPOTrainer against TRL's own, which train copies of one tiny random model."""

import copy
import importlib
import warnings

import pytest
import torch

import lockstep_torch as ls

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")
adapter = importlib.import_module("lockstep_torch.trl")

WORDS = ["<pad>", "<end>", *"abcdefghij"]
PROMPTS = datasets.Dataset.from_dict({"prompt": ["a", "b c d", "e f", "g h i j"] * 2})
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "eos_token_id": 1,
    "initializer_range": 0.3,
}
SETTINGS = {
    "max_steps": 3,
    "num_iterations": 2,  # After a long step, the ratios of the second leave the clipping range.
    "learning_rate": 0.3,
    "optim": "sgd",
    "epsilon": 0.05,
    "epsilon_high": 0.1,
    "num_generations": 4,
    "max_completion_length": 6,
    "generation_kwargs": {"sequence_bias": [[[1], 2.5]]},  # Completions end at various lengths.
    "activation_checkpointing": False,
    "bf16": False,
    "use_cpu": True,
    "logging_steps": 1,
    "disable_tqdm": True,
    "report_to": [],
    "save_strategy": "no",
}
LOSS_TYPES = ["grpo", "bnpo", "dr_grpo", "dapo", "luspo", "cispo", "sapo", "vespo"]


def reward(completion_ids, **_):
    return [float(sum(ids) % 7) for ids in completion_ids]


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Returns the logs and the change of the weights."""
    monkeypatch.setenv("CI", "1")  # TRL then sends no telemetry.
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({x: i for i, x in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<end>"
    )

    def run(kind, config, settings):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config))
        model.save_pretrained(tmp_path)  # TRL loads the reference model by its path.
        before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        trainer = kind(
            str(tmp_path),
            reward,
            trl.GRPOConfig(tmp_path / "out", **SETTINGS | settings),
            PROMPTS,
            PROMPTS.select(range(2)),
            processing_class=tokenizer,
        )
        trainer.train()
        trainer.evaluate()
        logs = [
            {name: x for name, x in log.items() if "time" not in name and "second" not in name}
            for log in trainer.state.log_history
        ]
        return logs, torch.nn.utils.parameters_to_vector(trainer.model.parameters()) - before

    return run


@pytest.fixture
def compare(train):
    """Checks every metric and the weights. Returns TRL's logs, and lockstep's warnings."""

    def run(config=None, tolerance=1e-4, **settings):
        config = config or transformers.LlamaConfig(**SIZES)
        theirs, their_change = train(trl.GRPOTrainer, config, settings)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ours, our_change = train(adapter.GRPOTrainer, config, settings)
        for our_log, their_log in zip(ours, theirs, strict=True):
            assert our_log == pytest.approx(their_log, rel=tolerance, abs=tolerance / 10)
        assert (our_change - their_change).norm() < tolerance * their_change.norm()
        return theirs, {str(x.message) for x in caught if "lockstep" in str(x.message)}

    return run


@pytest.mark.parametrize("level", ["token", "sequence"])
@pytest.mark.parametrize("loss_type", LOSS_TYPES)
def test_each_loss_type(compare, loss_type, level):
    logs, fallbacks = compare(
        loss_type=loss_type,
        importance_sampling_level=level,
        epsilon_high=1.1 if loss_type == "cispo" else 0.1,
        beta=0.3,
        temperature=0.8,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
    )
    assert not fallbacks
    assert logs[0]["completions/min_length"] < logs[0]["completions/max_length"]
    assert logs[1]["kl"] > 1e-3
    for name in {"clip_ratio/low_mean", "clip_ratio/high_max", "cispo_clip_ratio"} & {*logs[1]}:
        assert logs[1][name] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"num_iterations": 1},
        {"beta": 0.3, "use_bias_correction_kl": False, "activation_checkpointing": True},
        {"steps_per_generation": 2, "num_iterations": 1},
        {"delta": 1.12},
        {"loss_type": "grpo", "mask_truncated_completions": True},
        {"max_completion_length": 1},
        {"bf16": True, "max_steps": 1, "tolerance": 0.02},
        {"bf16": True, "cast_lm_head_to_fp32": True, "max_steps": 1, "tolerance": 0.02},
    ],
    ids=str,
)
def test_other_options(compare, settings):
    assert not compare(**settings)[1]


def test_scaled_capped_and_padded_logits(compare):
    config = transformers.LlamaConfig(
        **SIZES | {"vocab_size": 16},
        logit_scale=1.5,
        final_logit_softcapping=2.0,
        unpadded_vocab_size=len(WORDS),
    )
    suppressed = {"suppress_tokens": list(range(len(WORDS), 16))}
    assert not compare(config, generation_kwargs=suppressed)[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"top_entropy_quantile": 0.5},
        {"off_policy_mask_threshold": 0.01},
        {"entropy_coef": 0.1},
        {"delta": 1.05},
        {"epsilon": 0},
        {"epsilon_high": 0.9, "loss_type": "cispo"},
    ],
    ids=str,
)
def test_an_option_beyond_lockstep_is_named_and_left_to_trl(compare, settings):
    (message,) = compare(**settings)[1]
    assert f"TRL's own loss, because of {next(iter(settings))}" in message


def test_a_head_with_a_bias(compare):
    assert not compare(transformers.PhiConfig(**SIZES))[1]


def test_a_sampling_mask_gives_the_results_of_trls_head():
    operands = [torch.randn(*shape, requires_grad=True) for shape in ((6, 4), (12, 4), (12,))]
    tokens, sets = torch.randint(10, (6,)), torch.randint(-1, 10, (6, 4), dtype=torch.int32)
    sets[:, 2] = tokens

    def run(head):
        logprobs, entropy, *_ = head.apply(
            *operands, tokens, 0.8, 8, 2.0, 1.5, ("log_probs", "entropy"), sets, None, 10
        )
        return logprobs, entropy, torch.autograd.grad((logprobs * entropy).sum(), operands)

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # No fallback.
        ours = run(importlib.import_module("lockstep_torch._trl_head").Head())
    torch.testing.assert_close(ours, run(trl.trainer.utils._ChunkedLogProbFunction))


def test_trls_head_is_neither_used_nor_left_replaced(train, monkeypatch):
    theirs = trl.trainer.utils._ChunkedLogProbFunction
    monkeypatch.setattr(theirs, "apply", lambda *_: pytest.fail("TRL's head ran"))
    train(adapter.GRPOTrainer, transformers.LlamaConfig(**SIZES), {"beta": 0.1})
    assert trl.trainer.utils._ChunkedLogProbFunction is theirs


def test_the_loss_comes_with_the_head_unless_a_subclass_reads_the_log_probs(train, monkeypatch):
    class Reading(adapter.GRPOTrainer):
        def _get_per_token_logps_and_entropies(self, *arguments, **named):
            return super()._get_per_token_logps_and_entropies(*arguments, **named)

    calls, op = [], ls._native.linear_loss
    monkeypatch.setattr(ls._native, "linear_loss", lambda *x: calls.append(op(*x)))
    for kind, expected in (Reading, 0), (adapter.GRPOTrainer, 1):
        train(kind, transformers.LlamaConfig(**SIZES), {"max_steps": 1})
        assert len(calls) == expected


def test_an_unknown_version_is_refused(monkeypatch):
    monkeypatch.setattr(trl, "__version__", "1.99.0")
    with pytest.raises(ls.ArgumentError, match=r"trl is version 1\.99\.0; install trl==1\.21"):
        from lockstep_torch.trl import GRPOTrainer  # noqa: F401
