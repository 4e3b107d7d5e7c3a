"""What concerns one rank alone: its steps, where their time goes, and what each operation waited for.

None of it needs another rank, so it is worked out where a node is decoded, and stored with the node's
tables. `decoding.py` gives the order of that work. The step across ranks reads the results.
"""
