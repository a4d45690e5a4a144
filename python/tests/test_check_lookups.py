"""Indices past a table, under LOCKSTEP_CHECK and under `check_embeddings`."""

import pytest
import torch
import transformers
from torch import nn

import lockstep_torch as ls
from checked_ranks import line_of, run_ranks
from lockstep_torch.check import _lookups

SMALL = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def opt():
    """Its table of positions takes a mask, and adds 2 to the positions that it computes."""
    config = transformers.OPTConfig(**SMALL, ffn_dim=8, max_position_embeddings=6)
    return transformers.OPTModel(config)


def gemma():
    config = transformers.Gemma3TextConfig(**SMALL, num_key_value_heads=1, intermediate_size=8)
    return transformers.Gemma3TextModel(config)


class Shifted(nn.Embedding):
    def forward(self, indices):
        return super().forward(indices + 2)


def facts(model, indices):
    with pytest.raises(ls.IndexOutOfRange) as raised:
        model(indices)  # call
    error = raised.value
    return error.table, error.row, error.column, error.value, error.bound, str(error)


def passes(body, folder, size=1, **options):
    for status, output in run_ranks(body, folder, size, **options):
        assert status == 0, output


def test_the_error_names_the_module_the_line_and_the_index(tmp_path):
    def body(_):
        model = nn.Sequential(nn.Identity(), nn.Sequential(nn.Embedding(5, 2)))
        *found, message = facts(model, torch.tensor([[0, 1, 2], [3, 4, 5], [9, 0, 0]]))
        assert found == ["Sequential.1.0", 1, 2, 5, 5]
        assert "index 5 at position [1, 2] is outside [0, 5)" in message
        assert line_of(facts, "call") in message
        assert facts(model, torch.tensor([3, -100]))[1:4] == (-1, -1, -100)
        assert facts(nn.Embedding(5, 2, max_norm=1), torch.tensor([7]))[3:5] == (7, 5)
        assert model(torch.tensor([4])).shape == (1, 2)

    passes(body, tmp_path)


def test_tracing_and_transforms_still_see_a_plain_lookup(tmp_path, backward_after_fork):
    def body(_):
        table, indices = nn.Embedding(5, 2), torch.tensor([[1, 4], [0, 0]])
        expected = table.weight[indices]
        graph = torch.fx.symbolic_trace(table)
        for each in (graph, torch.export.export(table, (indices,)).module(), torch.vmap(table)):
            assert torch.equal(each(indices), expected)
        assert table.to("meta")(indices.to("meta")).shape == (2, 2, 2)

    passes(body, tmp_path)


def test_a_subclass_is_checked_by_the_indices_that_it_computes(tmp_path):
    model = opt()

    def body(_):
        *found, message = facts(model, torch.ones(1, 7, dtype=torch.int64))
        assert found == ["OPTModel.decoder.embed_positions", 0, 6, 8, 8]
        assert line_of(facts, "call") in message and "through modeling_opt.py:" in message

    passes(body, tmp_path)


def test_check_embeddings_leaves_no_table_out(tmp_path):
    models = opt(), gemma(), nn.Sequential(nn.Embedding(3, 2, sparse=True))

    def body(_):
        indices = torch.tensor([[0, 1, 2]])
        before = [each.eval()(indices)[0] for each in models]
        assert [ls.check_embeddings(each, "critic") for each in models] == [
            ["critic.decoder.embed_tokens", "critic.decoder.embed_positions"],
            ["critic.embed_tokens"],
            ["critic.0"],
        ]
        for model, expected in zip(models, before, strict=True):
            assert torch.equal(model(indices)[0], expected)
        long, large = torch.ones(1, 7, dtype=torch.int64), torch.tensor([[1, 20]])
        assert facts(models[0], long)[:5] == ("critic.decoder.embed_positions", 0, 6, 8, 8)
        assert facts(models[1], large)[:5] == ("critic.embed_tokens", 0, 1, 20, 20)
        assert facts(models[2], large)[:5] == ("critic.0", 0, 1, 20, 3)

    passes(body, tmp_path, unchecked=[0])


@pytest.mark.skipif(torch.__version__ < "2.6", reason="it has no FSDP2 on the CPU")
@pytest.mark.parametrize("checked", ["by the variable", "before sharding", "after sharding"])
def test_sharded_tables(tmp_path, checked):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Replicate, parallel

    def body(_):
        mesh = torch.distributed.init_device_mesh("cpu", (2,))
        by_rows = parallel.RowwiseParallel(input_layouts=Replicate())
        by_columns = parallel.ColwiseParallel(output_layouts=Replicate())
        for shard in (
            lambda model: fully_shard(model[0], mesh=mesh),
            lambda model: parallel.parallelize_module(model, mesh, {"0": by_rows}),
            lambda model: parallel.parallelize_module(model, mesh, {"0": by_columns}),
        ):
            model = nn.Sequential(nn.Embedding(6, 4))
            expected = model[0].weight.detach()[[5, 0]]
            if checked == "before sharding":
                ls.check_embeddings(model, "Sequential")
            shard(model)
            if checked == "after sharding":
                assert ls.check_embeddings(model, "Sequential") == ["Sequential.0"]
            assert torch.equal(model(torch.tensor([[5, 0]]))[0], expected)
            assert facts(model, torch.tensor([[0, 6]]))[:5] == ("Sequential.0", 0, 1, 6, 6)

        model = parallel.parallelize_module(nn.Sequential(Shifted(6, 4)), mesh, {"0": by_rows})
        ls.check_embeddings(model, "Sequential")
        assert model(torch.tensor([[-2, 3]])).shape == (1, 2, 4)
        assert facts(model, torch.tensor([[0, 4]]))[:5] == ("Sequential.0", 0, 1, 6, 6)
        assert not torch._C._len_torch_function_stack()

    passes(body, tmp_path, 2, unchecked=[] if checked == "by the variable" else [0, 1])


def test_a_gpu_is_never_given_a_bad_index(device):
    if device == "cpu":
        pytest.skip("the CPU's kernel checks for itself")
    _lookups.install()
    table = nn.Embedding(5, 2)
    assert facts(table, torch.tensor([[0, 5]]))[:5] == ("Embedding", 0, 1, 5, 5)
    assert torch.equal(table(torch.tensor([4]))[0], table.weight[4])
