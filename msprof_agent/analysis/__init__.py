"""The merge across ranks, and what it shows: slow ranks, slow links, hangs, and differences."""
