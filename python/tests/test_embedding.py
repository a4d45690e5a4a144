import copy

import pytest
import torch
import transformers

import lockstep_torch as ls
from reference import close, leaf, ragged_mask


def tiny_gpt2(vocabulary=50, positions=16):
    config = transformers.GPT2Config(
        vocab_size=vocabulary, n_positions=positions, n_embd=8, n_layer=1, n_head=2
    )
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 8e-3)])
def test_embed_and_its_gradient(device, dtype, tolerance):
    table = torch.randn(6, 5).to(dtype).requires_grad_()
    exact, indices, mask = leaf(table), torch.randint(6, (4, 7)), ragged_mask()
    incoming = torch.randn(1, 7, 5).to(dtype).expand(4, 7, 5)
    out = ls.embed(table, indices.where(mask != 0, 99), mask=mask, padding_index=2)
    expected = torch.nn.functional.embedding(indices, exact, padding_idx=2) * mask[..., None]
    out.backward(incoming)
    expected.backward(incoming.double())
    assert out.dtype == dtype
    close(out, expected, 0)
    close(table.grad, exact.grad, tolerance)


@pytest.mark.parametrize("shape", [(), (3,), (0, 4), (2, 3, 4)])
def test_the_module_takes_any_shape(device, shape):
    plain, indices = torch.nn.Embedding(6, 5), torch.randint(6, shape)
    out = ls.Embedding(plain, "table")(indices)
    assert torch.equal(out, plain(indices))
    gradients = [torch.autograd.grad(each.sum(), plain.weight)[0] for each in (out, plain(indices))]
    close(*gradients)


def test_a_checked_model_keeps_its_tied_weights_and_gradients(device):
    model, ids = tiny_gpt2(), torch.randint(50, (3, 9))
    exact = copy.deepcopy(model).double()
    names = ls.check_embeddings(model, "actor")
    assert names == ["actor.transformer.wte", "actor.transformer.wpe"]
    assert model.transformer.wte.weight is model.lm_head.weight
    assert model.state_dict().keys() == exact.state_dict().keys()

    (-ls.token_logprobs(model(ids).logits[:, :-1], ids[:, 1:]).mean()).backward()
    logits = exact(ids).logits[:, :-1].transpose(1, 2)
    torch.nn.functional.cross_entropy(logits, ids[:, 1:]).backward()
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        close(ours.grad, theirs.grad)


def test_a_checked_model_names_the_table_that_is_too_short(device):
    model = tiny_gpt2()
    ls.check_embeddings(model, "critic")
    with pytest.raises(ls.IndexOutOfRange) as raised:
        model(torch.zeros(1, 17, dtype=torch.int64))
        ls.synchronize()
    error = raised.value
    assert (error.table, error.row, error.column) == ("critic.transformer.wpe", 0, 16)
    assert (error.value, error.bound, error.file) == (16, 16, "modeling_gpt2.py")


def test_a_checked_model_keeps_its_hooks():
    model = tiny_gpt2().requires_grad_(False)
    model.enable_input_require_grads()  # A hook, which adapters need under checkpointing.
    ls.check_embeddings(model, "actor")
    assert model(torch.zeros(1, 2, dtype=torch.int64)).logits.requires_grad


def test_a_misaligned_table_is_taken_and_moved_once():
    table = torch.frombuffer(bytearray(49), dtype=torch.float32, offset=1).view(4, 3)
    table.copy_(torch.randn(4, 3))
    assert table.data_ptr() % 4
    assert torch.equal(ls.embed(table, torch.tensor([[2]]))[0, 0], table[2])
    plain = torch.nn.Embedding.from_pretrained(table)
    assert ls.Embedding(plain, "table").weight is plain.weight
    assert plain.weight.data_ptr() % 4 == 0
    assert torch.equal(plain.weight, table)


def test_preflight_lists_every_limit(device):
    models = [
        ls.ModelLimits.of("actor", tiny_gpt2(), generates=True),
        ls.ModelLimits.of("critic", tiny_gpt2(vocabulary=30, positions=8)),
    ]
    tokens = torch.ones(4, 7, dtype=torch.int64)
    assert ls.preflight(models, tokens).ok
    report = ls.preflight(models, tokens[1:], mask=ragged_mask()[1:], new_tokens=5)
    assert [(x.model, x.table, x.row, x.column, x.value, x.bound) for x in report.exceeded] == [
        ("critic", "vocabulary", -1, -1, 49, 30),
        ("critic", "positions", 2, -1, 8, 8),
    ]
    assert (report.longest_row, report.fitting_length, report.fitting_new_tokens) == (4, 8, 4)
    with pytest.raises(ls.IndexOutOfRange, match=r"(?s)test_embedding\.py.*at most 4 tokens"):
        report.require_ok()


def test_the_limit_of_a_model_whose_positions_do_not_start_at_zero():
    config = transformers.RobertaConfig(
        vocab_size=9,
        max_position_embeddings=10,
        hidden_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    model = transformers.RobertaModel(config)
    positions = ls.ModelLimits.of("critic", model).positions
    model(torch.full((1, positions), 5))
    with pytest.raises((IndexError, RuntimeError)):
        model(torch.full((1, positions + 1), 5))
