"""Times, documents, conditions, packing and files, which every layer uses."""
