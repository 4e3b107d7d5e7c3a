"""The aggregator's side of watching: it feeds the rules in `watch`, keeps the alerts and delivers them."""
