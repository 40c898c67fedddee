"""A device written from docs/protocol.md, docs/encodings.md and the .proto, without tiercut.

    python plain_client.py EXPORTED_FOLDER HOST:PORT KEYS INPUTS.npz OUTPUTS.npz

It runs the device's part of an exported split, and has a worker do the rest. Beside it belong
tiercut.proto and tests/wire/from_the_manual.py, which turns tensors into bytes.
"""

import json
import queue
import sys
import zlib
from pathlib import Path

import grpc
import numpy as np
import onnxruntime
from from_the_manual import decode, encode

pb, services = grpc.protos_and_services("tiercut.proto")

CHUNK_BYTES = 4096


def connect(address, keys):
    files = [Path(keys, name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]
    name = [("grpc.ssl_target_name_override", "worker.tiercut.invalid")]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), name)


def call(channel, hello, run_blocks, payload):
    requests = queue.SimpleQueue()
    responses = services.WorkerStub(channel).Hop(iter(requests.get, None), timeout=60)
    requests.put(pb.Request(hello=hello))
    assert next(responses).HasField("welcome")
    sizes = {"payload_bytes": len(payload), "payload_crc32": zlib.crc32(payload)}
    requests.put(pb.Request(id=1, call=pb.Call(run_blocks=run_blocks, **sizes)))
    for at in range(0, len(payload), CHUNK_BYTES):
        requests.put(pb.Request(id=1, chunk=payload[at : at + CHUNK_BYTES]))
    requests.put(None)
    pieces = [response for response in responses if response.id == 1]
    answer, result = pieces[0].answer, b"".join(piece.chunk for piece in pieces)
    assert answer.status == pb.Answer.OK, answer.message
    assert (len(result), zlib.crc32(result)) == (answer.payload_bytes, answer.payload_crc32)
    return result


def main(folder, address, keys, inputs, outputs):
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    cuts = [pb.Cut(tensors=[tensor["name"] for tensor in cut["tensors"]]) for cut in manifest["cuts"]]
    part, tensors = manifest["files"][0], dict(np.load(inputs))
    session = onnxruntime.InferenceSession(Path(folder, part["file"]))
    made = session.run(part["outputs"], {name: tensors[name] for name in part["inputs"]})
    tensors |= zip(part["outputs"], made, strict=True)
    start = cuts[part["stop_cut"]]
    hello = pb.Hello(hash=manifest["model_hash"], cuts=[cuts[0], start, cuts[-1]])
    with connect(address, keys) as channel:
        payload = encode({name: tensors[name] for name in start.tensors})
        answered, _ = decode(call(channel, hello, pb.RunBlocks(start=start), payload))
    np.savez(outputs, **answered)
    assert "tiercut" not in sys.modules


if __name__ == "__main__":
    main(*sys.argv[1:])
