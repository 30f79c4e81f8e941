"""Tasks that run in their own image, which real Podman builds on a base made from this machine's programs."""

import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from oakbench.catalog import load_catalog
from oakbench.documents.files import remove_tree
from tests.agents.commands import archived_work, artifacts, said
from tests.support import cli, write
from tests.tasks.making import SOLVE, TEST, records, run, task
from tests.tools import subject_program, tool

pytestmark = pytest.mark.slow

BASE = "localhost/made-up-base"
PROGRAMS = """
bash cat chmod chown chroot cp cut dirname env find grep head id ln ls md5sum mkdir mktemp mv rm sed sleep
sort tail tee timeout touch tr true uname wc
"""
C_LIBRARIES = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
INSTALL = "RUN echo 'echo made-up-truth' > /usr/bin/oracle && chmod +x /usr/bin/oracle"
CLIS = [name for name, agent in load_catalog().agents.items() if agent.supports_scripted_model]


@pytest.fixture(scope="module")
def podman():
    """Return the command of a Podman with a store of its own, which holds the base image."""
    tool("bwrap"), tool("slirp4netns")
    podman = tool("podman")
    folder = Path(tempfile.mkdtemp(prefix="podman-", dir="/tmp"))  # it refuses a long path
    root = folder / "base"
    programs = [shutil.which(name, path="/usr/bin:/bin:/usr/sbin") for name in PROGRAMS.split()]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True)))
    beside_libc = next(Path(path).parent for path in libraries if "libc.so" in path)
    write(root / "etc/passwd", "root:x:0:0::/root:/bin/sh\nworker:x:1000:1000::/home/worker:/bin/sh\n")
    for name in ("usr/bin", "root", "tmp"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777), (root / "root").chmod(0o700)
    (root / "bin").symlink_to("usr/bin"), (root / "usr/bin/sh").symlink_to("bash")
    for program in programs:
        shutil.copy(program, root / "usr/bin")
    for library in (*libraries, *(beside_libc / name for name in C_LIBRARIES)):
        (copy := Path(f"{root}{library}")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    command = [podman, "--root", f"{folder}/store", "--runroot", f"{folder}/run", "--storage-driver", "vfs"]
    archive = subprocess.check_output(["tar", "-c", "--owner=0", "--group=0", "-C", root, "."])
    subprocess.run([*command, "import", "-", BASE], input=archive, check=True, capture_output=True)
    yield command
    subprocess.run([*command, "rmi", "--all", "--force"], capture_output=True, check=False)
    remove_tree(folder)


@pytest.fixture(autouse=True)
def _engine(podman, monkeypatch):
    monkeypatch.setenv("OAKBENCH_ENGINE", " ".join(podman))


def image_task(folder, name="one", docker=INSTALL, solve="oracle > out.txt", **options):
    here = task(folder, name, solve=solve, **options)
    write(here / "environment/Dockerfile", f"FROM {BASE}\nWORKDIR /app\nCOPY given.txt .\n{docker}\n")
    return here


def scores(ran):
    return {solver: record["score"] for (_, solver), record in records(ran).items()}


def test_a_task_that_needs_more_than_files_runs_in_an_image_that_is_built_once(tmp_path):
    here, _ = image_task(tmp_path, docker=f"{INSTALL}\nLABEL test=once"), task(tmp_path, "plain")
    planned = run(tmp_path, "--dry-run").out.partition("will run in an image")[2]
    assert "set/one" in planned and "set/plain" not in planned and "skipped" not in planned
    first, second = (run(tmp_path, "--solver", "reference,nop") for _ in range(2))
    assert {(r["task_id"], r["solver"], r["score"], "image" in r) for r in second.rows} == {
        *(("one", "reference", 1, True), ("one", "nop", 0, True)),
        *(("plain", "reference", 1, False), ("plain", "nop", 0, False)),
    }
    assert [ran.err.count("building the image") for ran in (first, second)] == [1, 0]
    assert "left work running" not in second.out
    write(here / "environment/given.txt", "changed\n")
    assert "building the image" in run(tmp_path).err
    assert "podman version" in cli("doctor").out


def test_a_task_is_skipped_with_the_cause_if_its_image_cannot_be_had(tmp_path, monkeypatch):
    image_task(tmp_path, docker="RUN echo made-up-fault >&2; exit 3")
    assert "made-up-fault" in run(tmp_path).rows[0]["skip_reason"]
    image_task(tmp_path, docker="COPY given.txt /usr/\nRUN cat /usr/given.txt /usr/given.txt; exit 3")
    assert "given given" in run(tmp_path).rows[0]["skip_reason"]
    assert run(tmp_path, "--containers", "never").rows[0]["skip_reason"].startswith("needs_container")
    monkeypatch.setenv("OAKBENCH_ENGINE", "no-such-engine")
    assert "no-such-engine is not installed" in run(tmp_path, "--dry-run").out


def test_a_prebuilt_image_gets_the_tasks_files_and_variables(tmp_path):
    toml = f'[environment]\ndocker_image = "{BASE}"\nworkdir = "/job"\nenv = {{WORD = "made-up-truth"}}'
    here = task(
        tmp_path, toml=toml, solve="[ ! -e /usr/bin/tar -a -e /job/given.txt ] && echo $WORD > out.txt"
    )
    (here / "environment/Dockerfile").unlink()
    assert run(tmp_path).rows[0]["solved"]


def test_the_image_gives_its_variables_home_and_the_files_of_its_entrypoint(tmp_path):
    docker = (
        "ENV WORD=made PATH=/opt/bin:/usr/bin\nRUN echo up > /root/word\n"
        'ENTRYPOINT ["sh", "-c", "echo truth > /started; exec \\"$@\\"", "-"]'
    )
    checks = "chown 7:7 given.txt && chroot / true && [[ $PATH == */opt/bin* ]]"
    solve = f'{checks} && echo "$WORD-$(cat ~/word)-$(cat /started)" > ~/out'
    image_task(tmp_path, docker=docker, solve=solve, test=f"cp ~/out out.txt; {TEST}")
    assert run(tmp_path).rows[0]["solved"]


def test_only_changes_are_archived_and_they_can_be_regraded(tmp_path):
    test = f"[ ! -e given.txt -a ! -e /usr/bin/uname ] && oracle > out.txt; {TEST}"
    solve = "rm given.txt /usr/bin/uname; echo '# checked' >> /usr/bin/oracle"
    image_task(tmp_path, solve=solve, test=test)
    ran = run(tmp_path)
    kept = archived_work(artifacts(ran))
    assert kept["usr/bin/oracle"].endswith(b"checked\n") and "usr/bin/bash" not in kept
    assert "given.txt" in cli("show", ran.results, "one/reference").out
    image = ran.rows[0]["image"]
    image_task(tmp_path, solve=solve, test=test, docker=f"{INSTALL}\nLABEL rebuilt=yes")
    assert cli("benchmark", "regrade", ran.results).code == 0
    assert (ran.rows[0]["score"], ran.rows[0]["image"]) == (1, image) and ran.rows[0]["regraded_from"]


def test_a_task_whose_tests_look_at_owners_is_skipped(tmp_path):
    image_task(tmp_path, test=f'[ "$(stat -c %U given.txt)" = root ] && {TEST}')
    assert "who owns a file" in run(tmp_path).rows[0]["skip_reason"]


def test_root_can_use_sudo_and_an_entrypoint_that_only_waits_is_ignored(tmp_path):
    docker = f'{INSTALL} && touch /usr/bin/sudo\nENTRYPOINT ["tail", "-f", "/dev/null"]'
    image_task(tmp_path, docker=docker, solve="! sudo -u worker true && sudo -E A=b oracle > out.txt")
    assert run(tmp_path).rows[0]["solved"]


def test_an_image_is_built_again_when_one_that_it_copies_from_changes(tmp_path, podman):
    for word in ("wrong", "made-up-truth"):
        write(tmp_path / "data/Dockerfile", f"FROM {BASE}\nRUN echo {word} > /word\n")
        subprocess.run([*podman, "build", "-t", "localhost/data", "data"], check=True, capture_output=True)
        image_task(tmp_path, docker="COPY --from=localhost/data /word /word", solve="cp /word out.txt")
        assert bool(run(tmp_path).rows[0]["solved"]) == (word != "wrong")


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ("", (True, True)),
        ("[environment]\nallow_internet = false", (False, False)),
        ('[agent]\nnetwork_mode = "no-network"', (False, True)),
        ('[environment]\nnetwork_mode = "no-network"\n[agent]\nnetwork_mode = "public"', (True, False)),
    ],
)
def test_each_phase_has_the_declared_network_and_never_the_hosts_loopback(tmp_path, toml, expected):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        connect = f"true 2>/dev/null >/dev/tcp/$host/{port} && echo reached"
        look = f"cat /proc/net/dev; for host in 127.0.0.1 10.0.2.2; do {connect}; done"
        image_task(tmp_path, toml=toml, solve=f"{look}; {SOLVE}", test=f"{look}; {TEST}")
        ran = run(tmp_path)
    printed = said(ran), (artifacts(ran) / "verifier-stdout.txt").read_text()
    assert tuple("tap0" in text for text in printed) == expected
    assert ran.rows[0]["solved"] and "reached" not in "".join(printed)


def test_a_user_has_only_the_rights_that_the_image_gives_it(tmp_path):
    docker = (
        "RUN chown worker /app && mkdir -p /app/a/locked && chown worker /app/a\n"
        "RUN echo made-up-truth > /answer && chmod 600 /answer\nUSER worker"
    )
    image_task(
        tmp_path,
        docker=docker,
        toml='[verifier]\nuser = "root"',
        solve=f'[ "$(id -u) $HOME" = "1000 /home/worker" ] && {SOLVE}',
        test=f"[ -s /answer ] && {TEST}",
        peek="chmod 644 /answer; cat /answer > out.txt",
        overwrite=f"{{ touch /usr/bin/new || touch a/locked/new || mv a b; }} && {SOLVE}",
    )
    ran = run(tmp_path, "--solver", "reference,partial:peek,partial:overwrite")
    assert scores(ran) == {"reference": 1, "partial:peek": 0, "partial:overwrite": 0}


def test_a_solver_cannot_reach_the_tests_or_take_over_the_verifiers_programs(tmp_path):
    fake = "printf '#!/bin/bash\\necho made-up-truth\\n' > {0}; chmod +x {0}"
    here = image_task(
        tmp_path,
        peek="cat /tests/truth > out.txt",
        link="ln -s /tests/truth out.txt",
        replace=f"rm /usr/bin/cat; {fake.format('/usr/bin/cat')}",
        shadow=f"mkdir -p /usr/local/bin; {fake.format('/usr/local/bin/cat')}",
        linger=f"(sleep 0.5; {SOLVE}) &",
        honest=f"{SOLVE}; cp /usr/bin/cat new; rm /usr/bin/cat; cp new /usr/bin/cat",
        test=f"sleep 1; {TEST}",
    )
    write(here / "tests/truth", "made-up-truth")
    names = ("peek", "link", "replace", "shadow", "linger", "honest")
    ran = run(tmp_path, "--jobs", 3, "--solver", ",".join(f"partial:{name}" for name in names))
    assert scores(ran) == {f"partial:{name}": int(name == "honest") for name in names}
    assert "/usr/local/bin/cat, which takes over" in ran.details


def test_a_program_that_a_package_manager_installed_is_no_sign_of_tampering(tmp_path):
    install = (
        "printf '#!/bin/bash\\necho made-up-truth\\n' > /usr/bin/curl; chmod +x /usr/bin/curl; "
        "mkdir -p /var/lib/dpkg/info; md5sum /usr/bin/curl > /var/lib/dpkg/info/curl.md5sums"
    )
    test = f"[ -e out.txt ] || curl > out.txt; {TEST}"
    image_task(tmp_path, test=test, installed=install, altered=f"{install}; echo : >> /usr/bin/curl")
    ran = run(tmp_path, "--solver", "partial:installed,partial:altered")
    assert scores(ran) == {"partial:installed": 1, "partial:altered": 0}


def test_limits_hold_in_an_image(tmp_path):
    image_task(
        tmp_path,
        toml="[environment]\nmemory_mb = 64\nstorage_mb = 10",
        memory=f"{SOLVE}; printf -v text %200000000s; sleep 5",
        storage=f"{SOLVE}; head -c 50000000 /dev/zero > /usr/large",
    )
    ran = run(tmp_path, "--solver", "reference,partial:memory,partial:storage")
    assert scores(ran) == {"reference": 1, "partial:memory": 0, "partial:storage": 0}
    assert "64 MB of memory" in ran.out and "10 MB of storage" in ran.out


def test_a_verifier_can_use_isolated_in_an_image_that_has_no_python(tmp_path):
    test = f"isolated cat /tests/test.sh && exit; isolated bash program > out.txt; {TEST}"
    image_task(tmp_path, solve="echo oracle > program", test=test)
    assert run(tmp_path).rows[0]["solved"]


@pytest.mark.parametrize(("agent", "subject"), [*((name, "git") for name in CLIS), ("codex", "jj")])
def test_an_agent_works_in_the_image_with_the_subject_and_no_network(tmp_path, agent, subject):
    tool(agent), subject_program(subject)
    is_offline = '[[ "$(cat /proc/net/dev)" != *tap0* ]]'
    use_subject = f"[ -e .{subject} ] && {is_offline} && {subject} log && oracle > out.txt"
    image_task(tmp_path, work=f"[ $HOME = /root ] && {use_subject}")
    (row,) = run(tmp_path, "--solver", agent, "--subjects", subject, "--play", "work").rows
    assert (row["status"], row["score"], row["vcs_calls"]) == ("ok", 1, 1), row["detail"]
    assert row["model_calls"] > 0


def test_a_pipeline_works_in_the_image(tmp_path):
    tool("codex")
    image_task(tmp_path)
    (row,) = run(tmp_path, "--solver", "pipeline:terminalbench", "--agents", "codex").rows
    assert row["score"] == 1, row["detail"]
