"""Tools for developers and researchers. Run them from the checkout: ``python -m scripts.NAME --help``."""
