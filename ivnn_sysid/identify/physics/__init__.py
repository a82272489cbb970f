"""White and grey boxes, on python-control systems."""
