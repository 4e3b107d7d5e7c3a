"""Importing this module loads all that decoding needs, so that it can be done ahead of time.

The fork server does so once for all its processes, and an import while it waits for the disk.
"""

# The libraries would import these two at their first use.
import numpy.ma
import pyarrow.compute

from msprof_agent.rank import decoding
from msprof_agent.readers.catalog import stored_schemas

__all__ = ["decoding", "numpy", "pyarrow"]

stored_schemas()
