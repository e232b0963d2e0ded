import subprocess
import sys

CHECK = """
from datetime import datetime
from fairgpu.cli.text import clock_at

for time in range(1_798_761_600, 1_830_297_600, 3_607):  # the year 2027
    local = datetime.fromtimestamp(time).isoformat(" ")
    assert clock_at(time, "2027-04-04") == (local[11:] if local.startswith("2027-04-04") else local[:16]), local
"""


def test_times_are_local_across_changes_of_the_clocks():
    lord_howe = "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0"  # Its clocks change by half an hour.
    subprocess.run([sys.executable, "-c", CHECK], env={"TZ": lord_howe}, check=True)
