"""From held-out errors to bands and sampled runs."""
