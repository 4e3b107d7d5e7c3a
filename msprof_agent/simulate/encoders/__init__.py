"""One rank's events as the profiler's records.

The layouts here are declared apart from those that decode, so that a slip in either shows in the tests.
"""
