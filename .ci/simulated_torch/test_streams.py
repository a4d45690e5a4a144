"""What needs a second stream or device, or differs from the CPU."""

import lockstep_torch as ls
import pytest
import torch

ONES = torch.ones(2, 3)


def test_a_bad_index_gives_zeros_and_is_raised_from_any_stream(gpu):
    out = ls.embed(ONES, torch.tensor([[1, 2]]))
    assert out.tolist() == [[[1, 1, 1], [0, 0, 0]]]
    gpu.move_to(0, side_stream=True)
    with pytest.raises(ls.IndexOutOfRange):
        ls.synchronize()
    ls.synchronize()


@pytest.mark.parametrize(("device", "place"), [(0, "cuda:0"), (1, "cuda:1"), (None, "cpu")])
def test_statistics_and_counts_stay_on_their_stream_but_are_read_from_any(gpu, device, place):
    stats, count = ls.LossStats(), ls.count_tokens(ls.LOCAL, ONES)
    ls.aggregate_loss(ONES, mask=None, normalizer=count, stats=stats)
    gpu.move_to(device, side_stream=device is not None)
    both = rf"is on cuda:1 \(.*stream.*\), but the tensors are on {place}"
    with pytest.raises(ls.ArgumentError, match=f"stats {both}"):
        ls.aggregate_loss(ONES, mask=None, normalizer=1, stats=stats)
    with pytest.raises(ls.ArgumentError, match=f"normalizer {both}"):
        ls.aggregate_loss(ONES, mask=None, normalizer=count)
    assert (count.tokens, ls.reduce_stats(ls.LOCAL, stats).tokens) == (6, 6)


def test_a_count_from_the_cpu_serves_a_gpu(gpu):
    gpu.move_to(None, side_stream=False)
    count = ls.count_tokens(ls.LOCAL, ONES)
    gpu.move_to(0, side_stream=False)
    assert ls.aggregate_loss(3 * ONES, mask=None, normalizer=count) == 3
