"""`/metrics`, for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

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


@dataclass
class Metrics:
    """The figures of one scrape."""

    nodes: list[NodeStatus]
    lag_bytes: Mapping[str, int]
    """How far the store is behind each node."""
    own: Mapping[str, float]
    """The aggregator's value for each of `GAUGES`."""
    watching: Iterable[Metric] = ()

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, about in GAUGES.items():
            yield GaugeMetricFamily(f"msprof_{name}", about, self.own[name])
        for name, about in NODE_GAUGES.items():
            yield self._for_each_node(GaugeMetricFamily, name, about)
        for name, about in NODE_COUNTERS.items():
            yield self._for_each_node(CounterMetricFamily, name, about)
        yield from self.watching

    def _for_each_node(
        self, family: type[GaugeMetricFamily | CounterMetricFamily], name: str, about: str
    ) -> Metric:
        metric = family(f"msprof_node_{name}", about, labels=["node"])
        for node in self.nodes:
            metric.add_metric([node.node], self._value(node, name))
        return metric

    def _value(self, node: NodeStatus, name: str) -> float:
        match name:
            case "online":
                return node.online
            case "lag_bytes":
                return self.lag_bytes[node.node]
            case "spool_limit_bytes":
                return node.counters.spool_limit
        return float(getattr(node.counters, name))
