"""The tables and descriptions that stand between the readers and everything that judges a job."""
