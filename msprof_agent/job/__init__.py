"""What follows from the model across ranks: jobs, ranks, paired collectives, clocks and steps."""
