"""A run folder to Arrow tables: both record formats, device logs, clocks and the HCCL join."""
