"""A working folder, frozen at submission. It needs only the standard library, since the client uses it too.

ignore.py     the rules of .gitignore
listing.py    which files belong, and whether they are too many
pack.py       reads them into an archive
archive.py    the archive's format and limits; checks one, trusting nothing
store.py      where the server keeps archives
"""
