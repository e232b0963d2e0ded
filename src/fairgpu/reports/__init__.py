"""`fairgpu report`. It reads only the database, and never on the controller's thread.

report.py runs the SQL in queries.py, and adds up the answers with the help of capacity.py and period.py.
users.py does the same for each user, and holders.py finds the attempts that held the most.
"""

from fairgpu.reports.report import By, report

__all__ = ["By", "report"]
