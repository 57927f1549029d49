"""``python -m learned_snakes`` is the ``learned-snakes`` command."""

from learned_snakes.cli import main

main()
