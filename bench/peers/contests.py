"""Which of lockstep's benchmarks races which of PyTorch's formulations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import copies, distillation, lists, logits_loss, logprobs, per_token, trainers
from .case import Case


@dataclass
class Contest:
    make_case: Callable[[], Case]
    names: list[str]  # lockstep's benchmarks.
    needs: str = "torch"


def _per_token(shape: str) -> list[Contest]:
    rows, steps = map(int, shape.split("x"))
    cases = {"gae": per_token.gae, "whiten": per_token.whiten, "losses": per_token.losses}
    return [
        Contest(partial(case, rows, steps), [f"{name}/{shape}"]) for name, case in cases.items()
    ]


def ppo() -> list[Contest]:
    listed = []
    for dtype in "f32", "bf16":
        shape = f"{dtype}/512x50257"
        case = partial(logprobs.logprobs, 512, 50257, dtype)
        with_gradient = [f"logprobs_and_grad/{shape}", f"logprobs_then_grad/{shape}"]
        listed += [
            Contest(partial(case, backward=False), [f"logprobs/{shape}"]),
            Contest(partial(case, backward=True), with_gradient),
        ]
    listed += _per_token("64x1024")
    listed[-1].names.append("losses_and_stats/64x1024")
    listed += [
        Contest(partial(copies.embedding, backward=False), ["embed/f32/16384"]),
        Contest(partial(copies.embedding, backward=True), ["embed_grad/f32/16384"]),
    ]
    for which in "gpt2", "tiny":
        listed += [
            Contest(partial(copies.flatten, which, dtype), [f"pack/{which}/{dtype}"])
            for dtype in ("f32", "bf16")
        ]
    return listed


def shapes() -> list[Contest]:
    """rl_logprobs.cpp lists the same logits."""
    logits = [
        ("f32", 1, 50257),
        ("bf16", 1, 151936),
        ("bf16", 16384, 32000),
        ("f32", 512, 32000),
        ("f32", 256, 151936),
        ("bf16", 256, 151936),
        ("f16", 512, 50257),
        *((kind, 512, 50257) for kind in ("bf16-sliced", "bf16-half_masked")),
        *((kind, 512, 50257) for kind in ("f32-flat", "f32-sorted", "f32-banned", "f32-real")),
    ]
    listed = [
        Contest(
            partial(logprobs.fastest_forms, rows, vocab, kind, backward),
            [f"{name}/{kind}/{rows}x{vocab}"],
            "transformers" if kind == "f32-real" else "torch",
        )
        for kind, rows, vocab in logits
        for name, backward in (("logprobs", False), ("logprobs_and_grad", True))
    ]
    listed += _per_token("1x1024") + _per_token("16384x256") + _per_token("2x32")
    tiny = partial(logprobs.logprobs, 2, 32, "f32")
    return [
        *listed,
        Contest(partial(tiny, backward=False), ["logprobs/f32/2x32"]),
        Contest(partial(tiny, backward=True), ["logprobs_and_grad/f32/2x32"]),
    ]


def other_trainers() -> list[Contest]:
    cases: dict[str, Callable[[], Case]] = {
        **{
            f"{kind}/64x1024": partial(trainers.policy, kind)
            for kind in ("grpo", "gspo", "cispo", "sapo")
        },
        **{f"{name}/64x1024": partial(trainers.per_token, name) for name in trainers.PER_TOKEN},
        "discounted_returns/64x1024": trainers.discounted_returns,
        "response_mask/64x1024": trainers.response_mask,
        "turns_mask/64x1024": trainers.turns_mask,
        "document_positions/64x1024": partial(trainers.documents, wants_positions=True),
        "document_offsets/64x1024": partial(trainers.documents, wants_positions=False),
        "cut_gae/64x1024": partial(per_token.gae, 64, 1024),
        "remove_padding/64x1024": partial(trainers.padding, removes=True),
        "restore_padding/64x1024": partial(trainers.padding, removes=False),
        "full_kl/128x50257": partial(trainers.full_kl, backward=False),
        "full_kl_and_grad/128x50257": partial(trainers.full_kl, backward=True),
        "soft_cap/128x50257": trainers.soft_cap,
    }
    return [
        *(Contest(case, [name]) for name, case in cases.items()),
        Contest(partial(trainers.policy, "gspo"), ["cut_gspo/64x1024"]),
        *(
            Contest(partial(trainers.top_p, deviation), [f"top_p/{name}/6x151936"])
            for name, deviation in (("peaked", 4), ("flat", 1))
        ),
        *(
            Contest(
                partial(trainers.verl_groups, f"compute_{name}_outcome_advantage"),
                ["groups/512x1024"],
                "verl",
            )
            for name in ("grpo", "grpo_vectorized")
        ),
    ]


def divergences() -> list[Contest]:
    sizes = {"128x50257": distillation.from_logits, "top_k/16384x32": distillation.from_top_k}
    return [
        Contest(partial(case, beta, backward), [f"{name}{suffix}/{size}"])
        for size, case in sizes.items()
        for name, beta in distillation.BETAS.items()
        for suffix, backward in (("", False), ("_and_grad", True))
    ]


def token_lists() -> list[Contest]:
    cases: dict[str, Callable[[], Case]] = {
        "kept_50_and_grad/512x50257": partial(lists.kept_logprobs, backward=True),
        "kept_50_head/512x768x50257": partial(lists.kept_head, backward=False),
        "kept_50_head_and_grad/512x768x50257": partial(lists.kept_head, backward=True),
        "logprobs_at_50/512x50257": partial(lists.logprobs_at, backward=False),
        "logprobs_at_50_and_grad/512x50257": partial(lists.logprobs_at, backward=True),
        "top_k_and_kept/6x151936": partial(lists.sampling, penalises=False),
        "top_k_and_penalties/6x151936": partial(lists.sampling, penalises=True),
    }
    orders = [f"kept_50/{order}/512x50257" for order in ("sorted", "shuffled")]
    return [
        Contest(partial(lists.kept_logprobs, backward=False), orders),
        *(Contest(case, [name]) for name, case in cases.items()),
    ]


def one_call() -> list[Contest]:
    return [
        Contest(
            partial(logits_loss.case, 512, 50257, dtype),
            [f"{name}/{dtype}/512x50257" for name in ("logits_loss", "loss_in_three_calls")],
        )
        for dtype in ("f32", "bf16")
    ]


SUITES = {"ppo": ppo, "shapes": shapes, "trainers": other_trainers, "lists": token_lists}
SUITES["distillation"] = divergences
SUITES["logits_loss"] = one_call
