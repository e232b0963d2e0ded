"""TLS on the port, and what a client trusts."""

import shutil
import subprocess

import pytest

from fairgpu import BadInput, Client, FairgpuError, Forbidden
from fairgpu.server.port import Port
from tests.support.server import Server


def certificate(folder, name, *options):
    files = folder / f"{name}.crt", folder / f"{name}.key"
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -days 2".split()
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run([*command, *(options or ["-nodes"])], check=True, capture_output=True)
    return files


def test_a_client_trusts_only_its_authority_and_a_renewal_needs_no_restart(serve, tmp_path, monkeypatch):
    def info(authority, url=None, token=None):
        monkeypatch.setenv("FAIRGPU_CA_FILE", str(authority))
        return Client(url or server.url, secret if token is None else token).info()

    old, new = certificate(tmp_path, "old"), certificate(tmp_path, "new")
    cert, key = (shutil.copy(file, f"{file}.live") for file in old)
    server = serve(options=("--fake-gpus", "1", "--port", "0", "--tls-cert", cert, "--tls-key", key))
    secret = server.client().create_token(user="ada")["token"]  # the Unix socket stays plain
    assert info(old[0])["user"] == "ada"
    with pytest.raises(Forbidden):
        info(old[0], token="")
    for authority in ("", new[0]):
        with pytest.raises(FairgpuError, match=r"(?s)not trusted.*FAIRGPU_CA_FILE"):
            info(authority)
    with pytest.raises(FairgpuError, match="https://"):
        info("", server.url.replace("https", "http"))
    for authority in (tmp_path / "missing", key):
        with pytest.raises(BadInput, match="FAIRGPU_CA_FILE"):
            info(authority)

    shutil.copy(new[0], cert)  # half a renewal
    assert info(old[0]) and "old certificate stays" in server.log
    shutil.copy(new[1], key)
    assert info(new[0])
    assert "level=error" not in server.log


def test_a_certificate_that_cannot_be_used_is_refused(tmp_path):
    (cert, key), (_, other) = certificate(tmp_path, "a"), certificate(tmp_path, "b")
    locked = certificate(tmp_path, "c", "-passout", "pass:secret")
    for files in [(cert, other), (cert, None), (key, cert), locked, (tmp_path / "missing", key)]:
        with pytest.raises(BadInput, match="--tls-cert"):
            Port(0, "127.0.0.1", *files, behind_proxy=False)
    (tmp_path / "both").write_bytes((cert.read_bytes() + key.read_bytes()).replace(b"\n", b"\r\n"))
    assert Port(0, "127.0.0.1", tmp_path / "both", None, behind_proxy=False).tls


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_beyond_loopback_there_must_be_tls_or_a_proxy(tmp_path, host):
    """None of these is opened."""
    with pytest.raises(BadInput, match="--behind-tls-proxy"):
        Port(0, host, None, None, behind_proxy=False)
    assert Port(0, host, None, None, behind_proxy=True).tls is None
    assert Port(0, host, *certificate(tmp_path, "a"), behind_proxy=False).tls


@pytest.mark.parametrize(
    ("options", "message"), [("--host 127.0.0.1", "add --port"), ("--port 0 --tls-key k", "needs --tls-cert")]
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, options, message):
    result = Server(tmp_path).cli("serve", "--fake-gpus", "1", *options.split())
    assert result.returncode == 2 and message in result.stderr
