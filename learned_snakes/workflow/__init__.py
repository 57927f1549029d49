"""What the configs run: the inferer, cohort inference and evaluation."""
