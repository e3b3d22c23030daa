"""What an edit of the config does to the state that was stored under the one before."""
