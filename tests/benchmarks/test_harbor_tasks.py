"""Harbor's task folders: their Dockerfiles, their settings and their rewards."""

import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.benchmarks import load_benchmark
from oakbench.benchmarks.environment import BrokenVerifierError, VerifierResult
from oakbench.benchmarks.sources.dockerfile import read_dockerfile
from oakbench.benchmarks.sources.harbor_rewards import by_reward_file
from oakbench.errors import InputError
from tests.support import write
from tests.tasks.making import REWARD, run, task


def reward(folder, timed_out=False, reference_logs=None, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    return by_reward_file(VerifierResult(0, timed_out, "", folder, reference_logs))


@pytest.mark.parametrize(
    ("text", "score"), [("1\n", 1), ("0", 0), ("\ufeff 0.25\r\n", 0.25), ("1.", 1), ("1e-1", 0.1)]
)
def test_a_plain_reward_is_read(tmp_path, text, score):
    assert reward(tmp_path, reward_txt=text) == (score, score == 1, 1)


@pytest.mark.parametrize("text", ["7", "10", "-1", "1abc", "nan", "inf", "true", "", "1\n0", "0_1", "\u0661"])
def test_a_reward_that_is_no_number_from_0_to_1_is_a_broken_verifier(tmp_path, text):
    with pytest.raises(BrokenVerifierError):
        reward(tmp_path, reward_txt=text)


@pytest.mark.parametrize(
    "text", ['{"reward": true}', '{"a": 1, "b": 7}', '{"reward": "1"}', "{", "{}", '{"reward": NaN}']
)
def test_a_bad_json_reward_is_not_covered_by_a_good_text_one(tmp_path, text):
    with pytest.raises(BrokenVerifierError):
        reward(tmp_path, reward_json=text, reward_txt="1")


def test_the_json_reward_wins_unless_the_reference_run_wrote_none(tmp_path):
    assert reward(tmp_path, reward_txt="0", reward_json='{"reward": 1, "style": 0.5}').score == 1
    assert reward(tmp_path, reference_logs=frozenset(["reward.txt"])).score == 0
    with pytest.raises(BrokenVerifierError):
        reward(tmp_path, timed_out=True)


def test_a_link_or_a_pipe_is_no_reward_and_a_report_gives_the_counts(tmp_path):
    (tmp_path / "reward.txt").symlink_to(write(tmp_path / "one", "1"))
    os.mkfifo(tmp_path / "reward.json")
    with pytest.raises(BrokenVerifierError, match="wrote no"):
        reward(tmp_path)
    (tmp_path / "reward.txt").unlink()
    assert reward(
        tmp_path, reward_txt="0", ctrf_json='{"results": {"summary": {"tests": 5, "passed": 3}}}'
    ) == (0, 3, 5)


@given(st.text('0123456789.e-+ {}[]":reward\n', max_size=12), st.sampled_from(["reward_txt", "reward_json"]))
def test_a_reward_is_from_0_to_1_or_refused(tmp_path_factory, text, name):
    with contextlib.suppress(BrokenVerifierError):
        assert 0 <= reward(tmp_path_factory.mktemp("logs"), **{name: text}).score <= 1


def test_a_dockerfiles_files_variables_and_commands_are_followed_in_order(tmp_path):
    docker = """
        ARG WHO=first
        ENV A="two words" B=${WHO}-b
        ENV PATH=/opt/own:$PATH
        WORKDIR sub
        RUN mkdir into && \\
            echo "$A $B $WHO" > said
        COPY *.txt into
        COPY --chmod=755 ["tool", "/opt/own/"]
        ENV B later
        RUN ["sh", "-c", "tool > ran"]
    """
    found = "$(cat said into/given.txt ran | xargs) $B $V $PWD"
    expected = "two words first-b first given tool later default /app/sub"
    test = f'[ "{found}" = "{expected}" ]; echo $((1 - $?)) > {REWARD}'
    here = task(tmp_path, docker=docker, test=test, toml='[verifier.env]\nV = "${V:-default}"')
    write(here / "environment/tool", "#!/bin/sh\necho tool\n")
    for path in (here / "environment/Dockerfile", here / "task.toml"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    (row,) = run(tmp_path).rows
    assert row["score"] == 1, row["skip_reason"]


@pytest.mark.parametrize(
    ("line", "installs"),
    [
        ("RUN apt-get update && apt-get install -y gcc", True),
        ("RUN python3 -m pip --quiet install pytest", True),
        ("RUN --mount=type=cache,target=/c npm ci", True),
        ("COPY --from=made-up/image /uv /opt/", True),
        ("RUN make install-docs && cp adapt.c curl.txt go-get", False),
    ],
)
def test_a_dockerfile_line_that_installs_is_told_apart_from_other_commands(tmp_path, line, installs):
    recipe = read_dockerfile(f"FROM ubuntu:24.04\n{line}", tmp_path)
    assert (bool(recipe.installs), bool(recipe.setup), recipe.lacks) == (installs, not installs, None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"docker": "FROM debian"}, "several stages"),
        ({"docker": "ENTRYPOINT serve"}, "ENTRYPOINT"),
        ({"docker": "COPY ../tests /app"}, "not in its folder"),
        ({"docker": "COPY given.txt /usr/local/bin/"}, "the host's"),
        ({"docker": "RUN cat <<END\nx\nEND"}, "here-document"),
        ({"toml": "[environment]\ngpus = 1"}, "GPU"),
        ({"toml": '[verifier]\nenvironment_mode = "separate"'}, "separate container"),
        ({"toml": "[verifier.environment]"}, "separate container"),
        ({"toml": '[verifier.env]\nKEY = "${SOME_KEY}"'}, "SOME_KEY"),
    ],
)
def test_a_task_that_needs_a_container_says_why(tmp_path, options, words):
    assert words in load_benchmark(task(tmp_path, **options)).test[0].env.lacks


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("<!-- a Canary line -->\r\n # canary GUID 2\r\n\r\n  Do it.\n", "  Do it.\n"),
        ("\ufeff\n<!-- canary -->\n\n# my-canary GUID 1\n\n# The canary\n", "# The canary\n"),
        ("# Fix the canary deployment\n\nDo it.\n", "# Fix the canary deployment\n\nDo it.\n"),
        ("Do it.\n# Deploy the canary\n", "Do it.\n# Deploy the canary\n"),
        ("Feed the canary.\n", "Feed the canary.\n"),
    ],
)
def test_canary_comments_at_the_top_are_left_out_of_the_question(tmp_path, text, question):
    (task(tmp_path) / "instruction.md").write_bytes(text.encode())
    assert load_benchmark(tmp_path / "set").test[0].question == question


@given(
    st.lists(
        st.text("FROM COPYENVRUNWKDI\"'[]$={}*./\\-a ", max_size=20).flatmap(
            lambda text: st.sampled_from(
                [f"{word} {text}" for word in ("FROM", "COPY", "ENV", "ARG", "RUN", "WORKDIR", "")]
            )
        ),
        max_size=5,
    )
)
def test_no_dockerfile_crashes_the_reader_or_leads_out_of_its_folder(tmp_path_factory, lines):
    context = tmp_path_factory.mktemp("context")
    recipe = read_dockerfile("\n".join(lines), context)
    sources = [source for step in recipe.setup if not isinstance(step, str) for source in step.values()]
    assert all(callable(source) or source.is_relative_to(context) for source in sources)


@pytest.mark.parametrize("name", ["instruction.md", "task.toml", "tests/test.sh"])
def test_a_task_that_lacks_a_file_is_an_error_and_not_left_out(tmp_path, name):
    task(tmp_path, "whole")
    (task(tmp_path) / name).unlink()
    with pytest.raises(InputError, match=name):
        load_benchmark(tmp_path / "set").load()
