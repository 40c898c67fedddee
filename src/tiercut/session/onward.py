"""The edge's side of the cloud link."""

import math

from tiercut.errors import WorkerError
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.call import Call
from tiercut.transport.hop import Hop
from tiercut.transport.jobs import Job


def pass_on(
    job: Job, cloud: Hop, header: pb.Call, payload: bytes, take_back_ms: float = math.inf
) -> bytes | None:
    """The cloud's answer, or None if the edge has to do without it."""
    header.link_mbps = job.call.link_mbps  # the answer crosses both links as it is
    call = cloud.call(header, payload, job.time_left_ms)
    job.when_abandoned(call.abandon)
    _await(job, call, take_back_ms)
    _report(job, cloud, call)
    return call.result if call.answered else None


def probe_onward(job: Job, cloud: Hop | None) -> None:
    if cloud is None:
        return
    call = cloud.probe()
    call.wait(cloud.probe_patience_ms)
    _report(job, cloud, call)


def describe(cloud: Hop | None, welcome: pb.Welcome) -> None:
    """Add to an edge's welcome what it knows of its cloud."""
    welcome.has_cloud = cloud is not None
    try:
        if cloud and cloud.first_contact():
            welcome.cloud.CopyFrom(cloud.welcome)
    except WorkerError as error:
        welcome.cloud_refusal = str(error)


def _await(job: Job, call: Call, take_back_ms: float) -> None:
    """`take_back_ms` is the limit for the transfer, and then again for the answer."""

    def ends_by(waited_ms: float) -> bool:
        return call.wait(min(waited_ms - call.waited_ms, job.time_left_ms))

    if ends_by(min(call.link.first_reading_ms + 1, take_back_ms)) or _is_hopeless(call, take_back_ms):
        return
    if not ends_by(take_back_ms) and call.is_delivered:
        ends_by(call.sending_ms + take_back_ms)


def _is_hopeless(call: Call, take_back_ms: float) -> bool:
    return not call.is_delivered and call.mbps * 125 * take_back_ms <= len(call.payload)


def _report(job: Job, cloud: Hop, call: Call) -> None:
    call.abandon()
    job.onward = pb.Onward(
        link_ms=call.sending_ms,
        link_mbps=call.mbps if cloud.is_up else 0.0,
        rtt_ms=cloud.link.rtt_ms,
        sent_bytes=call.sent_bytes,
        received_bytes=call.received_bytes,
        cloud=call.answer.stages if call.answered else None,
    )
