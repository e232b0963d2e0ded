"""The simulator runs the real core, driven by a scenario in place of a server and its executors.

Read scenario.py and engine.py first. output.py runs the engine under each of the policies/, checks the schedule with
violations.py, and writes the results with result.py, comparison.py and report/. A scenario comes from a file, from
generator.py, or from a server's history through replay.py. what_if.py replays a history under two budget trees,
hindsight.py sets one beside its replays, and habits.py assumes when jobs save their work, where nobody knows.
"""
