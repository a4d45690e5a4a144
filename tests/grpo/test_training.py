"""examples/grpo on a tiny model: what it learns, and that its bytes repeat."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from conftest import Finished
from jobs import STEPS, numbers, run, started, weights
from replay import load, replay
from tiny_model import save_tiny_model

SAVED = r"saved step (\d+)"
RESUMED = r"resumed from step (\d+)"
ROLLOUTS = r"worker \d+: (\d+) rollouts"


def test_it_trains_as_transformers_and_pytorch_do(model: Path, alone: Finished) -> None:
    expected, errors = replay(model, alone.output, rate=0.01)
    assert len(errors) == STEPS
    assert errors[0] < 1e-5
    assert max(errors) < 1e-3
    trained = load(alone.out).state_dict()
    for name, weight in expected.state_dict().items():
        # The keys' bias has no true gradient, and AdamW magnifies its rounding errors.
        kept = torch.arange(96) // 32 != 1 if name.endswith("c_attn.bias") else ...
        torch.testing.assert_close(trained[name][kept], weight[kept], atol=1e-3, rtol=0)


def test_the_reward_counts_cheerful_words_and_rises(alone: Finished) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(alone.out)
    cheerful = {"good", "great", "fun", "nice", "best", "love", "happy", "cool", "sweet", "perfect"}
    rollouts = re.findall("reward (.*); prompt (.*); response (.*);", alone.output)
    assert tokenizer.decode([int(token) for token in rollouts[0][1].split()]) == "This movie was"
    for reward, _, response in rollouts:
        text = str(tokenizer.decode([int(token) for token in response.split()]))
        words = re.findall("[a-z]+", text.partition("<|endoftext|>")[0].lower())
        assert float(reward) == pytest.approx(min(len(cheerful & set(words)) / 2, 1))
    [(first, last)] = re.findall(r"Mean reward: (\S+) at step 1, (\S+) at step 12", alone.output)
    assert float(last) > float(first) + 0.4


@pytest.mark.parametrize("ranks", [2, 3, 5, 7])
def test_any_number_of_ranks_gives_the_same_bytes(
    direct: list[str], alone: Finished, tmp_path: Path, ranks: int
) -> None:
    output = run(*direct, "--ranks", ranks, "--save-every=5", "--out", tmp_path)
    assert numbers(SAVED, output) == [5, 10, 12]
    assert weights(tmp_path) == weights(alone.out)


@pytest.mark.parametrize(("victim", "ranks"), [("script", 2), ("grpo-rank-1", 1), ("group", 5)])
def test_a_killed_run_resumes_on_other_ranks(
    script: list[object], alone: Finished, tmp_path: Path, victim: str, ranks: int
) -> None:
    with started(*script, "--ranks=3", "--out", "new/my run") as job:
        job.read_until("step 3/")
        assert job.kill(victim)
        assert job.finish() != 0
    output = run(*script, "--ranks", ranks, "--out", "new/my run")
    [resumed] = numbers(RESUMED, output)
    assert resumed - numbers(SAVED, job.output)[-1] in (0, 1)
    assert numbers(SAVED, output)[0] == resumed + 1
    assert weights(tmp_path / "new/my run") == weights(alone.out)


def test_a_second_run_in_a_folder_waits_for_the_first(direct: list[str], tmp_path: Path) -> None:
    with started(*direct, "--out", tmp_path) as first:
        first.read_until("saved step 1")
        with started(*direct, "--out", tmp_path) as second:
            second.read_until("Waiting for another run")
            assert first.finish() == second.finish() == 0
    assert numbers(RESUMED, second.output) == [STEPS]


@pytest.mark.parametrize(("ranks", "workers"), [(1, 1), (2, 3), (1, 7)])
def test_workers_give_the_same_bytes(
    direct: list[str], alone: Finished, tmp_path: Path, ranks: int, workers: int
) -> None:
    output = run(*direct, "--ranks", ranks, "--rollout-workers", workers, "--out", tmp_path)
    counts = numbers(ROLLOUTS, output)
    assert output.endswith("".join(f"worker {k}: {n} rollouts\n" for k, n in enumerate(counts)))
    assert len(counts) == workers
    assert min(counts) > 0
    assert sum(counts) == STEPS * 48
    assert weights(tmp_path) == weights(alone.out)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_workers_prompts_go_to_the_others_or_to_the_ranks(
    direct: list[str], alone: Finished, tmp_path: Path, workers: int
) -> None:
    with started(*direct, "--ranks=2", "--rollout-workers", workers, "--out", tmp_path) as job:
        job.read_until("saved step 2")
        assert job.kill("grpo-worker-0")
        assert job.finish() == 0
    assert "lost worker 0 (" in job.output
    assert (sum(numbers(ROLLOUTS, job.output)) == STEPS * 48) == (workers == 2)
    assert weights(tmp_path) == weights(alone.out)


def test_workers_end_with_the_script(script: list[object]) -> None:
    with started(*script, "--ranks=2", "--rollout-workers=2", "--out=out") as job:
        job.read_until("saved step 1")
        assert len(job.processes()) == 5
        assert job.kill("script")
        assert job.finish() != 0


def test_another_run_is_refused_and_changes_nothing(
    script: list[object], model: Path, alone: Finished, tmp_path: Path
) -> None:
    def files() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    out = shutil.copytree(alone.out, tmp_path / "out")
    before = files()
    save_tiny_model(tmp_path / "other", seed=1)
    for flag, said in [
        ("--seed=2", "with --seed 1, and this one has --seed 2"),
        ("--learning-rate=0.02", "with --learning-rate 0.01, and"),
        ("--model=other", "holds a run with --model of digest"),
        ("--steps=11", "is at step 12, past --steps 11"),
        (f"--out={model}", "is the folder of --model"),
        ("--ranks=0", "--ranks '0' is not allowed; give a whole number from 1 to 64"),
        ("--fast", "'--fast' is unknown"),
    ]:
        assert said in run(*script, "--ranks=2", "--out=out", flag, status=1)
    assert files() == before


def test_the_seed_matters(direct: list[str], tmp_path: Path) -> None:
    for seed in ("1", "2"):
        run(*direct, "--steps=1", "--seed", seed, "--out", tmp_path / seed)
    assert weights(tmp_path / "1") != weights(tmp_path / "2")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model_type": "llama"}, "its model_type is 'llama', and the trainer needs 'gpt2'"),
        ({"tie_word_embeddings": False}, "its tie_word_embeddings is False"),
        ({"n_head": 5}, "its n_embd is no multiple of its n_head"),
    ],
)
def test_another_kind_of_model_is_refused(
    script: list[object], model: Path, tmp_path: Path, change: dict[str, object], said: str
) -> None:
    config = shutil.copytree(model, tmp_path / "changed") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert said in run(*script, "--model=changed", "--out=out", status=2)
    assert not (tmp_path / "out").exists()
