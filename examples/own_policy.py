"""A policy of one's own: probe the link, then take the least energy that leaves a margin to the deadline.

tiercut simulate --deadline-ms 500 --policy adaptive --policy examples/own_policy.py:Margin:margin=0.2
tiercut run model.onnx photos --normalize imagenet --deadline-ms 100 --policy examples/own_policy.py:Margin
"""

import tiercut
from tiercut.profiles.price import device_j, latency_ms


class Margin:
    def __init__(self, margin: float = 0.15):
        self.margin = margin

    def start(self, setting):
        # The cloud's link would need a probe of its own, so this policy leaves the cloud alone.
        self.actions = {row: action for row, action in enumerate(setting.actions) if not action.uses_cloud}

    def probe(self, situation):
        return tiercut.Probe.EDGE_LINK

    def choose(self, situation):
        mbps = situation.probed_edge_mbps
        limit_ms = (1 - self.margin) * situation.goal.deadline_ms - situation.elapsed_ms

        def rank(row):
            takes_ms = latency_ms(self.actions[row], mbps, 0)
            return (0, device_j(self.actions[row], mbps)) if takes_ms < limit_ms else (1, takes_ms)

        return min(self.actions, key=rank)


if __name__ == "__main__":
    tiercut.check_policy(Margin())
    print(tiercut.simulate("yolov5n", Margin(), deadline_ms=500, frames=1000))
