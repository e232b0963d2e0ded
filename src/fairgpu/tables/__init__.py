"""Tables as spreadsheets save and open them: table.py reads one, and cells.py reads and writes what is in it."""
