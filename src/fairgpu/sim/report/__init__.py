"""report.html: one file that needs no script, and nothing from the network."""
