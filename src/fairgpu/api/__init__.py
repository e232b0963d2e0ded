"""The HTTP API. Read app.py first, and then routes/jobs.py. A request passes through these files in order:

connections.py  limits connections and request sizes, before the caller is known
identity.py     finds out who is calling
rate_limits.py  limits each user's requests and share of the server's time
bodies.py       validates the request's body; submission_route.py is a short cut to it for the busiest route
routes/         handles the request; errors.py turns any exception into a reply
bridge.py       runs the work on the controller's thread

listing.py describes jobs that were read from the database.
engine.py passes commands on to Slurm for the jobs that were submitted there, or refers people to kubectl.
terminal.py and execution.py serve the WebSockets behind `fairgpu attach` and `fairgpu exec`.
"""
