"""The central daemon: it receives data, steers agents, and answers over HTTP."""
