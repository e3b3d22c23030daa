"""The live page: static files, and JSON that is read from the engines only when a browser asks."""
