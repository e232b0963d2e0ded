"""A job imports from its snapshot, though its Python was told of the folder of which that was taken."""

import venv
from contextlib import closing

from tests.support.server import Server

# This has the shape of the module that setuptools installs for a project without a src folder.
FINDER = """
import importlib.util, sys
MAPPING = {"mapped": %r}
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + ".py") if name in MAPPING else None
sys.meta_path.append(Finder)
"""
MODULES = ("src/editable", "tools/on_path", "flat/mapped", "ignored/left_out")


def test_pythonpath_and_editable_installs_lead_into_the_copy(tmp_path):
    code = tmp_path / "code"

    def write_modules(value):
        for module in MODULES:
            (code / module).parent.mkdir(parents=True, exist_ok=True)
            (code / f"{module}.py").write_text(f"print({value!r})")

    write_modules("frozen")
    (code / ".gitignore").write_text("ignored\n.venv\n")
    (code / "ignored/sitecustomize.py").write_text("print('their own')")
    venv.create(code / ".venv", symlinks=True)
    site = next(code.glob(".venv/lib/*/site-packages"))
    (site / "__editable___flat_finder.py").write_text(FINDER % str(code / "flat/mapped"))
    (site / "editable.pth").write_text(f"{code}/src\nimport __editable___flat_finder\n")
    script = f". {code}/.venv/bin/activate; cd /; python -c 'import editable, on_path, mapped, left_out'"
    with closing(Server(tmp_path / "server")) as server:
        client, env = server.start().client(), {"PYTHONPATH": f"{code}/tools:{code}/ignored"}
        id = client.submit(["sh", "-c", script], snapshot=True, cwd=code, env=env, hold=True)["id"]
        write_modules("live")
        client.wait(client.release(id)["id"], 90)
        assert b"".join(client.logs(id)).decode().splitlines() == ["their own", "frozen", "frozen", "frozen", "live"]
