"""`/metrics`, for Prometheus."""

from collections.abc import Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from msprof_agent.protocol.status import NodeStatus

NODE_COUNTERS = {
    "read_bytes": "Bytes that the agent has read.",
    "records": "Records whose headers were valid.",
    "bad_bytes": "Bytes in record streams that were not valid records.",
    "gaps": "Losses that the agent has reported.",
    "discarded_records": "Records that came over the socket while no capture took them.",
}
NODE_GAUGES = {
    "online": "Whether the agent is on the broker.",
    "lag_bytes": "Bytes that producers have written and the store does not hold yet.",
    "spool_bytes": "The size of the agent's spool.",
    "spool_limit_bytes": "The size at which the agent's spool is full.",
}
GAUGES = {
    "broker_connected": "Whether the aggregator is on the broker.",
    "connections": "Agents on the data port.",
    "store_bytes": "The size of the raw files and tables.",
    "store_full": "Whether agents are held back for want of space.",
    "journal_backlog_bytes": "Bytes that are acked and not yet in the mirror.",
    "decode_queue": "Nodes whose tables are behind.",
}


class Metrics:
    def __init__(self, nodes: list[NodeStatus], lags: Mapping[str, int], own: Mapping[str, float]) -> None:
        self._nodes, self._lags, self._own = nodes, lags, own

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, about in GAUGES.items():
            yield GaugeMetricFamily(f"msprof_{name}", about, self._own[name])
        for family, described in ((GaugeMetricFamily, NODE_GAUGES), (CounterMetricFamily, NODE_COUNTERS)):
            for name, about in described.items():
                metric = family(f"msprof_node_{name}", about, labels=["node"])
                for node in self._nodes:
                    metric.add_metric([node.node], self._value(node, name))
                yield metric

    def _value(self, node: NodeStatus, name: str) -> float:
        derived = {
            "online": node.online,
            "lag_bytes": self._lags[node.node],
            "spool_limit_bytes": node.counters.spool_limit,
        }
        return derived[name] if name in derived else float(getattr(node.counters, name))
