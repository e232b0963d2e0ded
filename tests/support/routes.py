"""Every route that a server has, and the roles that may use it."""

CONFIG = """
budgets:
  language:
    share: 1
    managers: [manager]
    budgets: {pretraining: {share: 1, members: [member]}, evaluation: {share: 1}}
  vision: {share: 1}
sign_in: {admins: [admin]}
"""
BUDGET = "language/pretraining"
JOB = {"command": ["true"], "budget": BUDGET}
ASK = {"path": BUDGET, "share": 1, "duration": 600, "reason": "test"}
REASON = {"reason": "test"}

# The job, the token and the request in a path are the member's.
PUBLIC = {"anonymous", "other", "member", "manager", "admin"}
USERS = PUBLIC - {"anonymous"}
SPENDERS = {"member", "manager", "admin"}
OWNER = {"member", "admin"}
MANAGERS = {"manager", "admin"}
ADMIN = {"admin"}

# For each route: who may use it, their status, and a body. Other users get 403, and the anonymous 401.
ROUTES = {
    "GET /healthz": (PUBLIC, 200),
    "GET /readyz": (PUBLIC, 200),
    "GET /openapi.json": (PUBLIC, 200),
    "GET /static/{name}": (PUBLIC, 200),
    "GET /sign-in": (PUBLIC, 303),
    "GET /metrics": (USERS, 200),
    "GET /": (USERS, 200),
    "GET /queue": (USERS, 200),
    "GET /jobs/{id}": (USERS, 200),
    "GET /jobs/{id}/log": (OWNER, 200),
    "GET /nodes": (USERS, 200),
    "GET /what-if": (USERS, 200),
    "GET /budgets": (USERS, 200),
    "GET /budgets.csv": (USERS, 200),
    "GET /budgets/{action}": (MANAGERS, 200),
    "GET /budgets/requests/{id}": (USERS, 200),
    "GET /budgets/previews/{id}": (USERS, 200),
    "GET /v1/info": (USERS, 200),
    "GET /v1/export": (USERS, 200),
    "GET /v1/report": (USERS, 200),
    "GET /v1/idle": (USERS, 200),
    "GET /v1/what-if": (USERS, 200),
    "POST /v1/jobs": (SPENDERS, 201, JOB),
    "GET /v1/jobs": (USERS, 200),
    "GET /v1/jobs/brief": (USERS, 200),
    "GET /v1/jobs/{id}": (USERS, 200),
    "GET /v1/jobs/{id}/why": (USERS, 200),
    "GET /v1/jobs/{id}/logs": (OWNER, 200),
    "PUT /v1/jobs/{id}/logs/reader": ({"member"}, 204),
    "DELETE /v1/jobs/{id}/logs/reader": ({"member"}, 204),
    "GET /v1/jobs/{id}/tasks": (USERS, 200),
    "POST /v1/jobs/{id}/hold": (OWNER, 200),
    "POST /v1/jobs/{id}/release": (OWNER, 200),
    "PATCH /v1/jobs/{id}": (OWNER, 200, {"priority": 1}),
    "POST /v1/jobs/{id}/cancel": (OWNER, 200),
    "POST /v1/jobs/{id}/resubmit": ({"member"}, 201, {}),
    "POST /v1/jobs/cancel": (OWNER, 200, {"ids": [1]}),
    "GET /v1/snapshots/{digest}": (USERS, 404),  # tests/snapshots has these two for real
    "PUT /v1/snapshots/{digest}": (USERS, 400, {}),
    "GET /v1/budgets": (USERS, 200),
    "PUT /v1/budgets": (ADMIN, 200, {"text": CONFIG.replace("vision: {share: 1}", "vision: {share: 2}")}),
    "PATCH /v1/budgets/{path}": (MANAGERS, 200, {"share": 3, **REASON}),
    "POST /v1/budgets/{path}/move": (USERS, 200, {"to": "language/base", "dry_run": True}),
    "POST /v1/budgets/{path}/archive": (USERS, 200, {"dry_run": True}),  # tests/budgets has these two for real
    "POST /v1/budgets/{path}/restore": (USERS, 409, {"dry_run": True}),
    "GET /v1/budget-history": (USERS, 200),
    "POST /v1/budget-history/{version}/undo": (MANAGERS, 200),
    "GET /v1/grants": (USERS, 200),
    "POST /v1/grants": (MANAGERS, 200, ASK),
    "POST /v1/grants/{id}/revoke": (MANAGERS, 200, REASON),
    "GET /v1/requests": (USERS, 200),
    "POST /v1/requests": (SPENDERS, 201, ASK),
    "POST /v1/requests/{id}/approve": (MANAGERS, 200),
    "POST /v1/requests/{id}/decline": (SPENDERS, 200, REASON),  # the member withdraws it
    "POST /v1/previews": (USERS, 202, {"path": BUDGET, "share": 2}),
    "GET /v1/previews/{id}": (USERS, 200),
    "GET /v1/nodes": (USERS, 200),
    "POST /v1/nodes/{name}/drain": (ADMIN, 200),
    "POST /v1/nodes/{name}/resume": (ADMIN, 200),
    "GET /v1/repairs": (USERS, 200),
    "GET /v1/audit": (USERS, 200),
    "GET /v1/maintenance": (USERS, 200),
    "POST /v1/maintenance": (ADMIN, 201, {"delay": 10**8, "duration": 60}),
    "DELETE /v1/maintenance/{id}": (ADMIN, 200),
    "GET /v1/slurm": (USERS, 200),
    "PUT /v1/slurm/governed/{partition}": (ADMIN, 400),  # tests/slurm has this one for real
    "DELETE /v1/slurm/governed/{partition}": (ADMIN, 200),
    "POST /v1/sign-in": (USERS, 201),
    "DELETE /v1/sign-in": (USERS, 204),
    "POST /v1/tokens": (OWNER, 201, {"user": "member"}),
    "GET /v1/tokens": (USERS, 200),
    "DELETE /v1/tokens/{id}": (OWNER, 200),
}
HIDDEN = {"DELETE /v1/tokens/{id}"}  # a refusal is a 404
