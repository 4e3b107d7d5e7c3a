"""Cluster-wide collection and analysis of Ascend profiler records.

The public modules are `msprof_agent.client` and `msprof_agent.reporter`; all else is private.
"""

__version__ = "2.0.0"
