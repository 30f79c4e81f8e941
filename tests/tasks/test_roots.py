import compileall

from oakbench.documents import untrusted
from tests.support import write
from tests.tasks.making import run, task


def test_a_task_is_laid_out_alike_whether_or_not_pip_compiled_it(tmp_path):
    source, root = tmp_path / "source", tmp_path / "root"
    write(source / "app/main.py", "pass")
    write(source / "puzzle/__pycache__/lost.cpython-311.pyc", "")
    assert compileall.compile_dir(source, quiet=1)
    assert list(source.glob("app/__pycache__/main.*.pyc"))
    untrusted.copy(source, root, root)
    assert {str(path.relative_to(root)) for path in root.rglob("*")} == {
        *("app", "app/main.py"),
        *("puzzle", "puzzle/__pycache__", "puzzle/__pycache__/lost.cpython-311.pyc"),
    }


def test_a_dry_run_says_which_tasks_will_be_skipped_and_why(tmp_path):
    task(tmp_path, "plain"), task(tmp_path, "installing", docker="RUN apt-get install -y cowsay")
    out = run(tmp_path, "--dry-run").out
    (line,) = out.partition("will be skipped")[2].splitlines()[1:]
    assert "1 trial of reference" in out and line.startswith("set/installing") and "apt-get install" in line
