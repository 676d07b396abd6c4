"""What every other folder uses: errors, typed settings, and a run's identity and result."""
