"""A snapshot is a copy of the submitter's working folder, in which the job runs.

The client uses this package too, so it imports none of the server's libraries.

ignore.py     the rules of .gitignore
listing.py    which files belong, and whether they are too many
pack.py       reads them into an archive
archive.py    the archive's format and limits, and the server's check of an upload
store.py      where the server keeps archives
"""
