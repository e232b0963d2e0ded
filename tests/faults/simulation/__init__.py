"""The real controller and store, in a made-up world that goes wrong by a seed's dice.

world.py     true time, the dice, the faults' odds, and the story
machines.py  the nodes and what really runs on them, and each server's executor
programs.py  what a job's command does, and how it saves
servers.py   servers that crash, freeze and lose their database, on hosts whose clocks jump
database.py  the SQLite file that they share
people.py    users and administrators, who retry
stored.py    what a commit left in its tables
guarantees.py judges, with promises.py, losses.py and memory.py. run.py puts it all together.
"""
