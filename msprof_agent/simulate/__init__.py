"""A training job that writes the profiler's real formats, for the demo, tests and benchmarks.

A `Job` passes through four parts, and each knows only the one before it:

    shapes     what each pipeline stage asks of its host and device in one step: a program
    player     when all of that happens, on every rank at once: events on streams
    encoders   one rank's events as the records of a mode
    recorder   those records in files or sockets, in the order and with the delay of the real profiler

So any shape runs in any mode, and so does a trace of a real job.
"""
