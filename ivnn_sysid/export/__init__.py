"""A fitted predictor as a python-control system, a CasADi function, or C."""
