"""One reader a family of formats. `choice.py` says which a path is."""
