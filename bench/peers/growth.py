"""lockstep alone: two threads against one, and ten times each usual size."""

from collections.abc import Iterator

from .program import Limits, Lockstep, Run
from .report import short, table

# Each usual size, and ten times it.
SIZES = {
    "logprobs/f32/512x50257": "logprobs/f32/5120x50257",
    "logprobs/bf16/512x50257": "logprobs/bf16/5120x50257",
    "logprobs_and_grad/bf16/512x50257": "logprobs_and_grad/bf16/5120x50257",
    **{f"{name}/64x1024": f"{name}/640x1024" for name in ("gae", "whiten", "losses")},
    **{f"{name}/640x1024": f"{name}/6400x1024" for name in ("gae", "whiten", "losses")},
    **{f"{name}/f32/16384": f"{name}/f32/163840" for name in ("embed", "embed_grad")},
    "pack/gpt2/bf16": "pack/ten_gpt2/bf16",
}
PAST_2_31 = "logprobs/bf16/16384x151936"


def compare(lockstep: Lockstep, rounds: int) -> str:
    limits = {threads: Limits(lockstep, threads) for threads in (1, 2)}

    def best(name: str, threads: int = 1, times: int = rounds) -> Run:
        runs = [run for _ in range(times) for run in lockstep.run(f"{name}/", threads)]
        return min(runs, key=lambda run: run["fastest_s"])

    runs = {
        usual: (best(usual), best(usual, 2), best(larger, times=1))
        for usual, larger in SIZES.items()
    }
    huge = best(PAST_2_31, times=1)
    for each in limits.values():
        each.sample()

    def rows() -> Iterator[str]:
        for usual, (one, two, ten) in runs.items():
            work = (ten["read"] + ten["written"]) / (one["read"] + one["written"])
            yield (
                f"{usual} | {one['fastest_s'] / two['fastest_s']:.2f}x "
                f"| {limits[2].least_seconds(two) / two['fastest_s']:.0%} "
                f"| {work:.1f}x | {ten['fastest_s'] / one['fastest_s']:.1f}x "
                f"| {short(one['workspace'] / 1024)} to {short(ten['workspace'] / 1024)}"
            )

    heading = (
        "Operation | Two threads over one | Of their limit "
        "| At ten times the size: bytes | Time | Workspace, KiB"
    )
    text = table(heading, rows())
    closing = (
        f"The limits of two threads: {limits[2]}. "
        f"`{PAST_2_31}`, of {huge['exps'] / 2**31:.2f} times 2^31 "
        f"elements, takes {huge['fastest_s']:.2f} s on one thread: "
        f"{limits[1].least_seconds(huge) / huge['fastest_s']:.0%} of the limit."
    )
    print(closing)
    return f"{text}\n\n{closing}"
