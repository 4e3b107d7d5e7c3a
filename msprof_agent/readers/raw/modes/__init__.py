"""What each way of running collectives adds to the plain join, one module for each."""
