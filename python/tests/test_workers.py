"""Rollout workers, each in a process of its own."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load, save
from torch import nn

import lockstep_torch as ls
from gloo_ranks import run_cases


def model_at(version, *, tied=True):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(101, 64), nn.LayerNorm(64), nn.Linear(64, 101, bias=False))
    with torch.no_grad():
        model[0].weight[:version] += 1
    model[2].weight = model[0].weight if tied else nn.Parameter(model[0].weight.detach().clone())
    return model


def named(model):
    return model.named_parameters(remove_duplicate=False)


def expect(side, kind):
    event = side.receive(60)
    assert event is not None
    assert event.kind == kind, event
    return event


@pytest.fixture
def name():
    return uuid.uuid4().hex


@contextlib.contextmanager
def process(body, exit_code=0):
    child = multiprocessing.get_context("fork").Process(target=body)
    child.start()
    try:
        yield child
        child.join(60)
    finally:
        child.kill()
    assert child.exitcode == exit_code


def serve(name, number=0, **options):
    """An untied bf16 model, which answers each prompt with its weights."""
    model = model_at(50, tied=False).bfloat16()
    with ls.RolloutWorker(named(model), job=name, id=number, **options) as worker:
        while (event := worker.receive()).kind != "trainers_ended":
            assert event.kind != "trainers_lost", event
            if event.message == b"die":
                os.kill(os.getpid(), signal.SIGKILL)
            if event.kind == "message":
                assert worker.send(save(model.state_dict()))


def check_weights(pool, number, version):
    assert pool.send(number, bytearray(b"prompt"))
    answer = expect(pool, "message")
    assert (answer.worker, answer.version) == (number, version)
    served = load(answer.message)
    assert all(served[key].equal(whole.bfloat16()) for key, whole in named(model_at(version)))


def test_two_models_stay_equal_and_a_dead_worker_is_named(name):
    model = model_at(0)
    with (
        process(lambda: serve(name, 0, staged=True)),
        process(lambda: serve(name, 1), -signal.SIGKILL),
        ls.WorkerPool(ls.LOCAL, named(model), job=name, deltas=True) as pool,
    ):
        assert {expect(pool, "joined").worker for _ in range(2)} == {0, 1}
        whole = pool.publish(0)
        assert whole.updated == [0, 1]
        check_weights(pool, 1, 0)
        pool.send(1, b"die")
        assert "its process ended" in expect(pool, "lost").reason
        model.load_state_dict(model_at(1).state_dict())
        assert pool.publish(1).bytes < 0.04 * whole.bytes / 2
        check_weights(pool, 0, 1)
        assert pool.workers() == [ls.WorkerStatus(0, 1, None, "shared memory")]
        assert pool.receive(0) is None


def test_ranks_send_their_ranges(name, two_ranks):
    def train(comm):
        parts = {}
        for key, whole in named(model_at(3)):
            begin, end = (7, None) if comm.rank else (0, 7)
            parts[key] = ls.TensorPart(whole.view(-1)[begin:end], whole.shape, [begin])
        with ls.WorkerPool(comm, parts, job=name, bucket_bytes=1000) as pool:
            if comm.rank == 0:
                expect(pool, "joined")
            assert pool.publish(3).updated == [0]
            if comm.rank == 0:
                check_weights(pool, 0, 3)

    with process(lambda: serve(name)):
        two_ranks(train)


def test_fsdp2_shards_are_parts(name, tmp_path):
    fsdp = pytest.importorskip("torch.distributed.fsdp")
    if not hasattr(fsdp, "fully_shard"):
        pytest.skip("needs torch 2.6")

    def case(group):
        model = fsdp.fully_shard(model_at(2), mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
        with ls.WorkerPool(group, model, job=name) as pool:
            if group.rank() == 0:
                expect(pool, "joined")
            assert pool.publish(2).updated == [0]
            if group.rank() == 0:
                check_weights(pool, 0, 2)

    with process(lambda: serve(name)):
        assert run_cases([case], 2, tmp_path) == {"case": ""}


@contextlib.contextmanager
def both_sides(name, trained, served, **options):
    """In this process, after version 1."""
    with (
        ls.WorkerPool(ls.LOCAL, trained, job=name, **options) as pool,
        ls.RolloutWorker(served, job=name, id=0) as worker,
        ThreadPoolExecutor(1) as thread,
    ):
        expect(worker, "joined")
        update = thread.submit(expect, worker, "updated")
        pool.publish(1)
        assert update.result().version == worker.version == 1
        yield pool, worker


def test_float8_keeps_its_bits_and_needs_its_scales(name):
    trained = {"w": torch.arange(256).byte().view(torch.float8_e4m3fn), "s": torch.rand(2)}
    served = {key: torch.zeros_like(value) for key, value in trained.items()}
    with pytest.raises(ls.ArgumentError, match="with no scales"):
        ls.WorkerPool(ls.LOCAL, trained, job=name)
    with both_sides(name, trained, served, scales={"w": "s"}):
        assert served["w"].view(torch.uint8).tolist() == list(range(256))
        assert served["s"].equal(trained["s"])


def test_tensors_that_do_not_fit_are_named(name):
    with pytest.raises(
        ls.ShapeError, match=r'(?s)\["2.weight"\] is f32 .* no such tensor.*tied head'
    ):
        both_sides(name, model_at(0).named_parameters(), named(model_at(0, tied=False))).__enter__()


def test_weights_that_have_moved_or_gone_stale_are_refused(name):
    odd = torch.frombuffer(bytearray(13), dtype=torch.float32, offset=1)  # As from a mapped file.
    with pytest.raises(ls.ArgumentError, match="not aligned"):
        ls.RolloutWorker({"w": odd}, job=name, id=0)
    trained, served = nn.Parameter(torch.ones(3)), nn.Parameter(odd)
    with both_sides(name, {"w": trained}, {"w": served}) as (pool, worker):
        assert served.tolist() == [1, 1, 1]
        assert served._version > 0
        assert worker.verify()
        served.data[0] = 2
        assert not worker.verify()
        assert worker.version is None
        trained.data, served.data = torch.ones(3), torch.ones(3)
        for call in (lambda: pool.publish(2), worker.receive):
            with pytest.raises(ls.ArgumentError, match=r'\["w"\] is in other memory'):
                call()
    with pytest.raises(ls.ArgumentError, match="closed"):
        pool.receive()


def test_a_model_that_has_got_new_tensors_is_refused(name):
    trained, served = model_at(1), model_at(0, tied=False)
    trained.register_buffer("mean", torch.ones(2))
    served.register_buffer("mean", torch.zeros(2))
    with both_sides(name, trained, served) as (pool, worker):
        assert served[2].weight.equal(trained[0].weight)
        assert served.mean.tolist() == [1, 1]
        trained.load_state_dict(model_at(2).state_dict(), assign=True, strict=False)
        served.mean = torch.ones(2)
        with pytest.raises(ls.ArgumentError, match=r'\["0.weight"\] is in other memory'):
            pool.publish(2)
        with pytest.raises(ls.ArgumentError, match=r'\["mean"\] is in other .* at test_workers.py'):
            worker.verify()


def test_a_worker_learns_the_trainers_exception(name):
    def train():
        with ls.WorkerPool(ls.LOCAL, {"w": torch.ones(1)}, job=name) as pool:
            expect(pool, "joined")
            raise SystemExit(3)

    with process(train, 3), ls.RolloutWorker({"w": torch.ones(1)}, job=name, id=0) as worker:
        expect(worker, "joined")
        assert "SystemExit: 3" in expect(worker, "trainers_lost").reason


def test_ctrl_c_ends_a_wait_and_collection_closes(name):
    pool = ls.WorkerPool(ls.LOCAL, {"w": torch.ones(1)}, job=name)
    with ls.RolloutWorker({"w": torch.ones(1)}, job=name, id=0) as worker:
        for side in (pool, worker):
            expect(side, "joined")
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                side.receive()
        del pool
        gc.collect()
        expect(worker, "trainers_ended")


def test_every_argument_is_read(name):
    weights = {"w": torch.ones(1)}
    shared = ["weights", "job", "host", "port", "timeout"]
    for option in [*shared, "comm", "deltas", "bucket_bytes", "scales"]:
        with pytest.raises((ls.ArgumentError, TypeError)):
            ls.WorkerPool(**{"comm": ls.LOCAL, "weights": weights, "job": name, option: object()})
    for option in [*shared, "id", "staged", "partial", "shared_memory", "warn_after"]:
        with pytest.raises(ls.ArgumentError, match=option):
            ls.RolloutWorker(**{"weights": weights, "job": name, "id": 0, option: object()})
    with ls.WorkerPool(ls.LOCAL, weights, job=name) as pool:
        with pytest.raises(ls.ArgumentError, match="message is of type str"):
            pool.send(0, "prompt")
        with pytest.raises(ls.ArgumentError, match=r"version is 1\.5; give a whole number"):
            pool.publish(1.5)
        with pytest.raises(ls.ArgumentError, match="the most is 33554432"):
            pool.send(0, bytes((32 << 20) + 1))
