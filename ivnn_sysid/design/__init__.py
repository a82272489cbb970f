"""A fitted predictor in a control loop."""
