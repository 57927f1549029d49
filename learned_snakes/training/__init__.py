"""Training both networks on samples made on the fly."""
