"""The reader of the profiler's own records. `docs/decoding.md` follows a record through these modules."""
