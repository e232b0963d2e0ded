"""The figures that judge a schedule, computed alike for live and simulated history.

tally.py defines the figures, and series.py and teams.py help to chart them. The server's reports use these three too.
history.py holds a simulated schedule, from which score.py, stops.py and timeline.py compute their figures.
schedules.py lays out a what-if.
"""
