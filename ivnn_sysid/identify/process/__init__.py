"""Low-order process models with dead time, as draws from their posterior."""
