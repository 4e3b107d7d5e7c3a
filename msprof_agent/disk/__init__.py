"""Files: durable writes, locks, format versions, the segmented log, and finding runs."""
