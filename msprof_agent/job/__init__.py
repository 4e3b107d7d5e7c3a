"""What follows from the model across ranks: jobs, ranks, paired collectives, clocks and stages.

`merge.py` is the way in: it turns the tables of single runs into the tables that `schemas.py` declares.
`tables.py` keeps those in the store and offers them in SQL, and `catalog.py` describes each job in Python.
"""
