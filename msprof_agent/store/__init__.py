"""Where captures are kept: the journal, the raw mirror, and the tables decoded from it."""
