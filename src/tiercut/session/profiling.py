"""Measuring a model's profile: on the device, and through the edge on both workers."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tiercut.errors import InputError
from tiercut.profiles.lossy import Loss, measure_losses, measure_name
from tiercut.profiles.profile import Block, CutProfile, Link, Packing, PerTier, Profile
from tiercut.profiles.record import Reason
from tiercut.session.cache import cached_times, digest, machine_key
from tiercut.session.divided import Divided
from tiercut.session.edge import Edge
from tiercut.session.settings import Feed, Settings
from tiercut.session.timing import Times, Turn, time_tier
from tiercut.transport import tiercut_pb2 as pb
from tiercut.wire import Encoding, decode, encode

MAX_SIZED_SAMPLES = 8
WORKER_PATIENCE_MS = 600_000


class Profiler:
    """Measures the device as it is made. Only times are cached: bytes depend on what the samples show."""

    def __init__(self, settings: Settings, divided: Divided, samples: Sequence[Feed], turn: Turn) -> None:
        self._settings, self._divided, self._feed = settings, divided, dict(samples[0])
        self._packings = self._measure_packings(samples, turn)
        self._encodings = sorted({encoding for cut in self._packings for encoding in cut})
        shapes = [(name, np.shape(value)) for name, value in self._feed.items()]
        self._subject = (divided.model.hash, divided.blocks.cuts, shapes, self._encodings)
        key = digest(self._subject, 0, machine_key(divided.whole, settings.options, settings.slowdown))
        times = cached_times(
            key,
            lambda: time_tier(divided.blocks, 0, self._feed, self._encodings, settings.slowdown, turn),
            settings.cache,
        )
        assert times is not None
        self._device = times

    @property
    def input_bytes(self) -> float:
        """Of the samples, on the wire."""
        return self._packings[0][Encoding.LOSSLESS].bytes

    def limit_all_local(self, frame_ms: float) -> None:
        """Frames that ran beside the measurement slowed it; the quickest of them shows by how much."""
        factor = min(frame_ms / self._device.block_ms.sum(), 1.0)
        block_ms, pack_ms, unpack_ms, jitter = self._device
        self._device = Times(block_ms * factor, pack_ms * factor, unpack_ms * factor, jitter)

    def without_workers(self) -> Profile:
        """Enough to price a split that the user forces while the edge is out of reach."""
        return self._assemble(self._device, self._device)

    def with_workers(self, edge: Edge) -> Profile | None:
        """None if the edge was lost or busy. A cloud out of reach is taken to be as fast as the edge."""
        welcome = edge.hop.welcome
        if (edge_times := self._worker_times(edge, welcome.machine, onward=False)) is None:
            return None
        providers, cloud_times = {"edge": welcome.provider}, None
        if welcome.HasField("cloud"):
            providers["cloud"] = welcome.cloud.provider
            cloud_times = self._worker_times(edge, welcome.cloud.machine, onward=True)
        edge.survey()
        edge_mbps, cloud_mbps = edge.rates_mbps
        return self._assemble(
            edge_times,
            cloud_times or edge_times,
            providers,
            edge_link=Link(rtt_ms=edge.hop.link.rtt_ms, mbps=edge_mbps or None),
            cloud_link=Link(rtt_ms=edge.cloud_rtt_ms, mbps=cloud_mbps or None) if edge.has_cloud else None,
        )

    def _measure_packings(self, samples: Sequence[Feed], turn: Turn) -> list[dict[Encoding, Loss]]:
        """For each cut, the mean bytes and the error of each encoding."""
        settings = self._settings
        if settings.tolerance:
            return measure_losses(self._divided.blocks, samples, settings.tolerance, settings.measure)
        sizes = []
        for feed in samples[:: -(-len(samples) // MAX_SIZED_SAMPLES)]:
            with turn():
                sizes.append(self._bytes_after_blocks(dict(feed)))
        # The input's size varies the most, and takes no inference to measure.
        by_cut = [[len(encode(feed)) for feed in samples], *zip(*sizes, strict=True)]
        return [{Encoding.LOSSLESS: Loss.of(at_cut)} for at_cut in by_cut]

    def _bytes_after_blocks(self, tensors: dict[str, Any]) -> list[int]:
        sizes = []
        for cut in range(self._divided.last):
            tensors = self._divided.blocks.run_chained(cut, cut + 1, tensors)
            sizes.append(len(encode(tensors)))
        return sizes

    def _worker_times(self, edge: Edge, machine: str, onward: bool) -> Times | None:
        start = self._divided.first_sendable  # what may not leave in a frame may not leave now
        if start == self._divided.last:
            return self._device
        key = digest(self._subject, start, machine, "worker")
        times = cached_times(key, lambda: self._ask(edge, start, onward), self._settings.cache)
        return times and self._filled_in(times, start)

    def _ask(self, edge: Edge, start: int, onward: bool) -> Times | None:
        request = pb.TimeBlocks(start=edge.cuts[start], encodings=self._encodings, onward=onward)
        tensors = self._divided.blocks.run_chained(0, start, self._feed)
        call = edge.hop.call(pb.Call(time_blocks=request), encode(tensors))
        call.wait(WORKER_PATIENCE_MS)
        call.abandon()
        if call.reason == Reason.FAILED:
            tier = "cloud" if onward else "edge"
            logging.getLogger("tiercut").warning("The %s could not run the model: %s", tier, call.message)
        try:
            times = Times(**decode(call.result))
        except (InputError, TypeError):
            return None
        return times if times.fits(self._divided.last) else None

    def _filled_in(self, times: Times, start: int) -> Times:
        """What a worker was not shown is taken to keep the device's proportions."""
        speed = times.block_ms.sum() / max(self._device.block_ms[start:].sum(), 1e-9)
        parts = (
            np.concatenate([own[:start] * speed, its[start:]])
            for own, its in zip(self._device[:3], times, strict=False)
        )
        return Times._make([*parts, times.jitter])

    def _assemble(
        self, edge: Times, cloud: Times, providers: dict[str, str] | None = None, **links: Any
    ) -> Profile:
        divided = self._divided

        def per_tier(part: str, *index: int) -> PerTier:
            tiers = {"device": self._device, "edge": edge, "cloud": cloud}
            return PerTier(**{tier: getattr(times, part)[index] for tier, times in tiers.items()})

        def packings(cut: int) -> dict[Any, Packing]:
            return {
                encoding.name.lower(): Packing(
                    **loss._asdict(),
                    pack_ms=per_tier("pack_ms", cut, encoding),
                    unpack_ms=per_tier("unpack_ms", cut, encoding),
                )
                for encoding, loss in self._packings[cut].items()
            }

        return Profile(
            name=divided.model.name,
            model_hash=divided.model.hash,
            cuts=tuple(
                CutProfile(tensors=cut.tensors, raw_bytes=cut.bytes, packings=packings(number))
                for number, cut in enumerate(divided.cuts)
            ),
            blocks=tuple(
                Block(mflop=after.mflop_before - before.mflop_before, ms=per_tier("block_ms", number))
                for number, (before, after) in enumerate(pairwise(divided.cuts))
            ),
            providers={"device": divided.whole.get_providers()[0], **(providers or {})},  # type: ignore[dict-item]
            jitter=per_tier("jitter"),
            tolerance=self._settings.tolerance,
            measure=measure_name(self._settings.measure),
            **links,
        )
