"""What /metrics shows. gauges.py is read from the lab when asked, and vitals.py is counted at each step."""
