"""The simulator: the real core, driven by a scenario in place of a server and its executors.

Read scenario.py and engine.py first. output.py runs the engine under each of the policies/, and writes the results.
Scenarios come from a file, from generator.py, or from a server's history through replay.py, as those of what_if.py do.
Where nobody knows when jobs save their work, habits.py assumes it.
"""
