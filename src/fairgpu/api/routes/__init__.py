"""One module for each group of routes, named in its first line. Each has a `router`, which app.py includes."""
