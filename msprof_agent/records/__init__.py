"""What the profiler writes: record layouts, framing, file names and sidecar files. Pure."""
