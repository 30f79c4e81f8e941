import gc
import json
import signal
import socket
import threading
import time

import pytest

from oakbench.runner.outcome import Outcome
from oakbench.vcs.server import Relay
from tests.support import (
    ROOT,
    alive,
    bench,
    cli,
    own_lane,
    run_own,
    start,
    wait_for,
    wrapper,
    write,
    write_rows,
)

START = ["{operation: repo.init, record: false}", "{operation: snapshot.initial, record: false}"]
PUBLISH = [*START, "service: remote", "operation: remote.publish", "{operation: remote.clone, into: b}"]


def git_recording_server_pid(folder, on_push=":"):
    daemon = f'echo $$ > {folder}/pid; shift; exec "$("$real" --exec-path)/git-daemon" "$@"'
    return wrapper(folder / "git", f"daemon*) {daemon};; push*) {on_push};;")


def statuses(ran):
    return [row["status"] for row in ran.rows]


def test_a_server_is_stopped_and_its_port_stays_out_of_the_rows(tmp_path):
    ran = run_own(tmp_path, PUBLISH, "--git-bin", git_recording_server_pid(tmp_path))
    assert statuses(ran) == ["ok", "ok"]
    assert not alive((tmp_path / "pid").read_text())
    assert ran.rows[1]["commands"] == [["{bin}", "clone", "{url}", "../b"]]
    assert (ran.rows[1]["transport"], ran.rows[1]["rtt_ms"]) == ("git daemon", 0)
    assert ran.rows[1]["daemon_cpu_ms"] is not None


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_server_does_not_outlive_the_harness(signal_number, tmp_path):
    data = own_lane(
        tmp_path / "data", [*PUBLISH, f"{{exec: [sh, -c, 'touch {tmp_path}/in; sleep 300'], name: x}}"]
    )
    flags = ["--git-bin", git_recording_server_pid(tmp_path), "--workdir", tmp_path / "work"]
    run = start("run", "mine", "--data", data, "--subjects", "git", *flags)
    wait_for((tmp_path / "in").exists)
    pid = (tmp_path / "pid").read_text()
    assert alive(pid)
    run.send_signal(signal_number)
    run.wait(60)
    wait_for(lambda: not alive(pid))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("daemon*) echo broken >&2; exit 3;;", "before it answered, the server exited 3: broken"),
        ("daemon*) exec sleep 60;;", "the server did not listen within 2 s"),
        (
            "daemon*) echo $$ > $PIDFILE;; push*) kill -9 $(cat $PIDFILE); sleep 0.2;;",
            "the server was ended by signal 9",
        ),
    ],
)
def test_a_server_that_fails_gives_a_failed_row_and_the_run_goes_on(fault, words, tmp_path):
    faulty_git = wrapper(tmp_path / "git", fault.replace("$PIDFILE", str(tmp_path / "pid")))
    ran = run_own(tmp_path, PUBLISH, "--git-bin", faulty_git, runs=2, profile="timeout_s: 2")
    assert (ran.code, statuses(ran)) == (1, ["failed", "skipped"] * 2)
    assert words in ran.rows[0]["detail"]


@pytest.mark.slow
def test_a_server_that_stops_answering_gives_a_timeout(tmp_path):
    faulty_git = git_recording_server_pid(tmp_path, f"kill -STOP $(cat {tmp_path}/pid)")
    ran = run_own(tmp_path, PUBLISH, "--git-bin", faulty_git, profile="timeout_s: 2")
    assert statuses(ran) == ["timeout", "skipped"]
    assert not alive((tmp_path / "pid").read_text())


def test_a_port_that_is_taken_gives_a_failed_row(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = run_own(tmp_path, [*START, f"{{service: remote, port: {port}}}", "operation: remote.publish"])
    assert statuses(ran) == ["failed"]
    assert f"port {port} is taken" in ran.rows[0]["detail"]


@pytest.mark.slow
def test_a_server_that_loses_its_port_gets_another(tmp_path):
    faulty_git = wrapper(tmp_path / "git", f"daemon*) mkdir {tmp_path}/once && exit 1;;")
    assert statuses(run_own(tmp_path, PUBLISH, "--git-bin", faulty_git)) == ["ok", "ok"]


def test_a_server_that_listens_beyond_loopback_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "oakbench.execution.long_running.BackgroundProcess.listening", lambda _: {("0.0.0.0", 1)}
    )
    assert "not loopback" in run_own(tmp_path, PUBLISH).rows[0]["detail"]


def test_a_server_whose_requirements_are_not_met_gives_skips(tmp_path):
    kind = json.loads((ROOT / "config/subject_kinds/git.json").read_text())
    kind["servers"]["remote"]["requires"] = [
        {"command": ["echo", "old"], "pattern": "new", "otherwise": "too old"}
    ]
    write(tmp_path / "data/config/subject_kinds/git.json", json.dumps(kind))
    assert {row["skip_reason"] for row in run_own(tmp_path, PUBLISH).rows} == {"not_installed: too old"}


def test_the_relay_counts_both_ways_keeps_the_bytes_and_never_answers_early():
    data = bytes(range(256)) * 10_000

    def echo_twice(server):
        with server.accept()[0] as peer:
            peer.sendall(peer.makefile("rb").read() * 2)

    with socket.create_server(("127.0.0.1", 0)) as server, Relay(server.getsockname()[1], 100) as relay:
        threading.Thread(target=echo_twice, args=[server]).start()
        started = time.monotonic()
        with socket.create_connection(("127.0.0.1", relay.port)) as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == data * 2
        assert time.monotonic() - started >= 0.199  # one round trip to connect, and one to ask
        assert relay.bytes_relayed() == 3 * len(data)


def test_the_relay_keeps_a_half_closed_connection_through_a_garbage_collection():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Relay(server.getsockname()[1], 0) as relay,
        socket.create_connection(("127.0.0.1", relay.port), timeout=30) as client,
    ):
        client.shutdown(socket.SHUT_WR)
        with server.accept()[0] as peer:
            assert peer.recv(1) == b""
            time.sleep(0.1)  # the relay goes idle
            gc.collect()
            peer.sendall(b"answer")
        assert client.makefile("rb").read() == b"answer"


@pytest.mark.slow
def test_rows_with_different_round_trip_times_are_not_pooled(tmp_path):
    options = {"lane": "workflow", "scenarios": "clone_edit_push_pull"}
    near, far = bench(tmp_path / "a", **options), bench(tmp_path / "b", "--rtt-ms", 40, **options)
    assert far.by_operation()["remote.clone"]["wall_ms"] >= 80
    assert far.rows[0]["rtt_ms"] == 40
    out = cli("report", write_rows(tmp_path / "both.jsonl", near.rows + far.rows)).out
    assert ", 0 ms round trip" in out
    assert ", 40 ms round trip" in out


@pytest.mark.parametrize(("why", "expected"), [("no daemon is declared", 10), ("cannot adopt", None)])
def test_a_servers_cpu_is_not_reported_if_declared_daemons_were_not_observed(why, expected):
    outcome = Outcome("step", unmeasured={"daemon_cpu_ms": why}, ran=True)
    outcome.add_daemon_cpu(10)
    assert outcome.fields(["daemon_cpu_ms"])["daemon_cpu_ms"] == expected
