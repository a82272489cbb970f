"""Point models as systems that step a state, and ensembles of them."""
