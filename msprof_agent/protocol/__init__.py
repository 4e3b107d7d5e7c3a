"""What agents, aggregators and operators say to each other, and what follows from it. Pure."""
