"""Where a live frame's time and energy went."""

from typing import Any

from tiercut.model import Cut
from tiercut.profiles.price import link_ms, radio_j
from tiercut.profiles.profile import Profile
from tiercut.profiles.record import Reason
from tiercut.session.journey import Journey
from tiercut.transport.call import Call


def account(
    journey: Journey, profile: Profile, cuts: list[Cut], scale: float, radio_ms: float
) -> dict[str, Any]:
    """The fields of the frame's record. `radio_ms` is what its probes have already used."""
    frame, call = journey.frame, journey.call
    facts: dict[str, Any] = {"handling_ms": frame.handling.ms, "rescued": journey.rescued}
    if call:
        facts |= _stages(call, frame.handling.ms)
        radio_ms += call.sending_ms + _receiving_ms(call)
    if call and call.answered:
        facts["edge_j"] = _edge_j(journey, call, profile, cuts, scale)
    mflop = _device_mflop(journey, profile, cuts, scale)
    busy_ms = frame.device.ms + frame.handling.ms + frame.rescue.ms
    power = profile.device_power
    return facts | {"device_j": power.compute_j(mflop, busy_ms) + radio_j(power.radio_watts, radio_ms)}


def finished_on_edge(journey: Journey) -> bool:
    """The frame was answered, and the cloud, which was to have a share in it, had none."""
    if not journey.call or journey.frame.reason != Reason.OFFLOADED:
        return False
    passes_on = journey.call.header.run_blocks.HasField("pass_on")
    return passes_on and not journey.call.answer.stages.onward.HasField("cloud")


def _stages(call: Call, device_handling_ms: float) -> dict[str, Any]:
    edge = call.answer.stages
    cloud = edge.onward.cloud
    stages = {
        "edge_link_ms": call.sending_ms,
        "edge_ms": edge.compute_ms + edge.queue_ms,
        "cloud_link_ms": edge.onward.link_ms,
        "cloud_ms": cloud.compute_ms + cloud.queue_ms,
    }
    handling_ms = edge.handling_ms + cloud.handling_ms
    return stages | {
        "handling_ms": device_handling_ms + handling_ms,
        "reply_ms": max(call.waited_ms - sum(stages.values()) - handling_ms, 0.0),
        "sent_bytes": call.sent_bytes,
        "received_bytes": call.received_bytes,
        "cloud_bytes": edge.onward.sent_bytes,
    }


def _receiving_ms(call: Call) -> float:
    return min(link_ms(8 * call.received_bytes, call.link.mbps), call.waited_ms - call.sending_ms)


def _device_mflop(journey: Journey, profile: Profile, cuts: list[Cut], scale: float) -> float:
    cut = journey.route.device_cut
    own, rest = cuts[cut].mflop_before, cuts[-1].mflop_before - cuts[cut].mflop_before
    if journey.rescued or not (raced_ms := journey.frame.rescue.ms):
        return scale * (own + rest * journey.rescued)
    rest_ms = scale * sum(block.ms.device for block in profile.blocks[cut:])
    return scale * (own + rest * raced_ms / max(rest_ms, raced_ms))


def _edge_j(journey: Journey, call: Call, profile: Profile, cuts: list[Cut], scale: float) -> float:
    stages, power = call.answer.stages, profile.edge_power
    stop = -1 if finished_on_edge(journey) else journey.route.edge_cut
    mflop = scale * (cuts[stop].mflop_before - cuts[journey.route.device_cut].mflop_before)
    compute_j = power.compute_j(mflop, stages.compute_ms + stages.handling_ms)
    return compute_j + radio_j(power.radio_watts, stages.onward.link_ms)
