"""Monte Carlo localisation of wheeled robots."""
