"""What follows from the model across ranks: jobs, ranks, paired collectives, clocks and stages.

`merge.py` gives the order of the work, and `merged_tables.py` turns its result into tables. `tables.py`
keeps those in the store and offers them in SQL, and `catalog.py` describes each job in Python.
"""
