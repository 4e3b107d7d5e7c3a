"""The daemon on each node. It imports nothing that the base install lacks."""
