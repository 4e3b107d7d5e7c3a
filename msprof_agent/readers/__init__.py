"""Readers turn the files of a run into the tables of the model."""
