"""The figures that judge a schedule, computed alike for live and simulated history.

tally.py defines them. score.py adds up a simulation's history.py, and controller/reports a server's database.
"""
