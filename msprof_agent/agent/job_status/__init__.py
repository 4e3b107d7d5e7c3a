"""The agent's side of watching: it reads the jobs' status files and reports them each second.

It judges nothing, holds no device, and shares neither a connection nor a thread with captures.
"""
