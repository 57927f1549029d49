"""Tensor functions for grids, surfaces and rays. Positions are RAS coordinates, on the last axis."""
