"""A shell and a forwarded port in a real pod, with the server's own permissions."""

from urllib.request import ProxyHandler, build_opener

from tests.support.terminal import DETACH
from tests.support.waiting import eventually


def test_a_shell_in_a_pod_is_reattached_preempted_and_restored(join, terminal):
    server = join()
    client = server.client()
    first = terminal(server, "shell", "--spare", "--gpus", 8)
    job = first.attached()
    first.expect("There is no bash here, so this is sh")
    eventually(lambda: first.run("stty size") == "40 200")
    first.run("mkdir site && cd site && echo hello >index.html; export KEPT=yes; echo scroll$((6 * 7))")
    first.type(DETACH)
    assert first.status() == 0

    second = terminal(server, "attach")
    second.expect("scroll42")
    forward = terminal(server, "forward", job, 8000, 0)
    url = forward.expect(r"(http://\S+)\s")[1]

    def page():
        try:
            return build_opener(ProxyHandler({})).open(url, timeout=60).read()
        except OSError:
            return None

    assert page() is None
    forward.expect("nothing listens on that port")
    second.type("httpd -f -p 127.0.0.1:8000\r")
    assert eventually(page) == b"hello\n"
    second.type("\x03")
    second.expect(r"\^C")
    second.type("sh -c 'trap \"sleep 0.5; echo saved >model; exit\" TERM; echo on$((1 + 1)); sleep 600 & wait'\r")
    second.expect("on2")

    rival = client.submit(["true"], nodes=2, gpus=8)["id"]
    second.expect(rf"Attempt 1 was preempted \(made room for job {rival}\)")
    second.expect("GPU memory and running programs did not survive")
    assert second.run("echo $PWD $KEPT $FAIRGPU_ATTEMPT; cat model") == "/fairgpu/checkpoints/site yes 2\nsaved"
    second.run("httpd -p 127.0.0.1:8000")
    assert eventually(page) == b"hello\n"
    second.type("exit\r")
    assert (second.status(), forward.status()) == (0, 0)
