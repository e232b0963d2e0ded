"""CSV files as spreadsheets save them. table.py finds the header and rows, and cells.py reads and writes cells."""
