"""What users get beside a mask: measurements, pictures, meshes and the cohort report."""
