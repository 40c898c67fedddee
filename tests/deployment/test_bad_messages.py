"""A real worker under a memory cap refuses what is malformed or too large, and goes on serving."""

import queue
import struct
import zlib
from contextlib import contextmanager

import grpc
import numpy as np
import onnxruntime
import psutil
import pytest
import zstandard

import tiercut
from tests.deployment.workers import Served
from tests.models import assert_same
from tiercut import wire
from tiercut.transport import tiercut_pb2 as pb

SPARE_BYTES = 300 << 20
IMAGE = np.full((1, 3, 32, 32), 1234.5, np.float32)


def zeros(name, shape, size_bytes=None):
    """A few kilobytes that unpack to `size_bytes` of float32 zeros."""
    size_bytes = size_bytes or 4 * int(np.prod(shape))
    packer, megabyte = zstandard.ZstdCompressor(1).compressobj(size_bytes), bytes(1 << 20)
    frame = b"".join([*(packer.compress(megabyte) for _ in range(size_bytes >> 20)), packer.flush()])
    body = b"\0\1" + struct.pack("<I", len(frame)) + frame
    head = struct.pack("<BHI", 1, 1, len(name)) + name.encode()
    return head + struct.pack(f"<BBB{len(shape) + 1}I", 1, 0, len(shape), *shape, len(body)) + body


class Device:
    def __init__(self, case, served):
        self.case, self.served = case, served
        model = tiercut.Model(case.path)
        self.cuts = [pb.Cut(tensors=cut.tensors) for cut in tiercut.find_cuts(model, case.feeds[0])]
        self.hello = pb.Hello(hash=model.hash, cuts=self.cuts)

    @contextmanager
    def stream(self, hello=None):
        requests = queue.SimpleQueue()
        requests.put(pb.Request(hello=hello or self.hello))
        with grpc.insecure_channel(self.served.address) as channel:
            method = "/tiercut.v1.Worker/Hop", pb.Request.SerializeToString, pb.Response.FromString
            try:
                yield requests.put, channel.stream_stream(*method)(iter(requests.get, None), timeout=30)
            finally:
                requests.put(None)

    def ask(self, payload, cut=0, **header):
        sizes = {"payload_bytes": len(payload), "payload_crc32": zlib.crc32(payload)}
        call = pb.Call(**{"run_blocks": pb.RunBlocks(start=self.cuts[cut]), **sizes, **header})
        with self.stream() as (send, responses):
            send(pb.Request(id=1, call=call, chunk=payload))
            return next(response for response in responses if response.HasField("answer"))

    def assert_is_served(self):
        outputs = wire.decode(self.ask(wire.encode(self.case.feeds[0])).chunk)
        expected = onnxruntime.InferenceSession(self.case.path).run(None, self.case.feeds[0])
        assert_same([outputs["logits"]], expected)


@pytest.fixture(scope="module")
def capped(case, need):
    need(hasattr(psutil.Process, "rlimit"), "Linux's resource limits")
    with Served(case.path, "--threads", 1) as served:
        device = Device(case, served)
        device.assert_is_served()
        process = psutil.Process(served.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES,) * 2)
        yield device


@pytest.fixture
def device(capped):
    yield capped
    capped.assert_is_served()
    assert not any(trace in capped.served.log for trace in ("Traceback", "MemoryError", "1234.5"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "cut short"),
        (lambda: wire.encode({"image": IMAGE})[:-1], "cut short"),
        (lambda: wire.encode({"image": IMAGE}) + b"\0", "left over"),
        (lambda: wire.encode({"image": IMAGE[..., :31]}), "31"),
        (lambda: wire.encode({"image": IMAGE[0]}), "image"),
        (lambda: wire.encode({"image": IMAGE.astype(np.float64)}), "float64"),
        (lambda: wire.encode({"picture": IMAGE}), "image"),
        (lambda: zeros("image", (1, 4, 16384, 8192)), "limit"),
        (lambda: zeros("image", IMAGE.shape, size_bytes=2 << 30), "does not declare"),
        (lambda: zeros("image", (1, 3, 8192, 4096)), "limit"),
    ],
    ids=["empty", "cut", "padded", "shape", "rank", "type", "name", "2 GB", "2 GB in disguise", "400 MB"],
)
def test_bad_tensors_are_refused(device, make, cause):
    answer = device.ask(make()).answer
    assert answer.status == pb.Answer.FAILED
    assert cause in answer.message


def test_a_wrong_shape_at_an_inner_cut_is_refused(device):
    tensors = dict.fromkeys(device.cuts[2].tensors, IMAGE)
    assert device.ask(wire.encode(tensors), cut=2).answer.status == pb.Answer.FAILED


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"payload_bytes": 1 << 40}, "above the limit"),
        ({"payload_bytes": 5}, "damaged"),
        ({"payload_crc32": 1}, "damaged"),
        ({"run_blocks": pb.RunBlocks(start=pb.Cut(tensors=["unknown"]))}, "did not list"),
        ({"run_blocks": None}, "not one that a model answers"),
    ],
)
def test_a_bad_header_is_refused(device, header, cause):
    answer = device.ask(wire.encode({"image": IMAGE}), **header).answer
    assert answer.status == pb.Answer.FAILED
    assert cause in answer.message


def test_an_oversized_message_ends_only_its_stream(device):
    with pytest.raises((grpc.RpcError, StopIteration)):
        device.ask(bytes(20 << 20))


@pytest.mark.parametrize(
    "cuts", [[], [["logits"], ["image"]], [["image"], ["unknown"], ["logits"]], [["image"]] * 999]
)
def test_a_hello_with_impossible_cuts_is_refused(device, cuts):
    hello = pb.Hello(hash=device.hello.hash, cuts=[pb.Cut(tensors=cut) for cut in cuts])
    with device.stream(hello) as (_, responses), pytest.raises(grpc.RpcError) as refused:
        next(responses)
    assert refused.value.code() == grpc.StatusCode.FAILED_PRECONDITION
