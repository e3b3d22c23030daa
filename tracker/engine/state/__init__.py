"""What is kept of each entity, and how readings move it."""
