"""The real controller and store, in a made-up world that goes wrong by a seed's dice.

world.py     true time, the dice, the faults' odds, and the story
machines.py  the nodes and what really runs on them, and each server's executor
servers.py   servers that crash, freeze and lose their database, on hosts whose clocks jump
database.py  the SQLite file that they share
people.py    users and administrators, who retry
guarantees.py and memory.py judge, and run.py puts it all together.
"""
