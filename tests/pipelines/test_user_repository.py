"""`oakbench pipeline run` in a repository that a user works in."""

import os
import re
import subprocess
import sys
import time

import pytest

from oakbench.agent_workflow.project.rules import load_rules
from oakbench.catalog import load_catalog
from oakbench.documents.cache import cache_dir
from tests.pipelines.test_run import pipeline, walk
from tests.support import write
from tests.tools import subject_program

NODES = {
    "builder": {"type": "agent", "prompt": "builder.md"},
    "land": {"type": "operation", "operation": "snapshot.dirty"},
}
GITCONFIG = "[user]\nname = Test User\nemail = user@example.org\n[core]\nexcludesFile = ~/ignored\n"
CONFLICT = (
    "git checkout -qb other; echo a > a.txt; git add .; git commit -qm a;"
    "git checkout -q -; echo b > a.txt; git add .; git commit -qm b"
)
# No command of Oak's prints an author.
OAK_AUTHORS = (
    f'{sys.executable} -c "import sqlite3; '
    "print(*sqlite3.connect('.oak/oak.db').execute('select author from commits'))\""
)
# For each system: how to make a repository, describe its last snapshot, and where an agent would put a hook.
SYSTEMS = {
    "git": (
        "$vcs init -q; $vcs add .; $vcs commit -qm first",
        "$vcs show --name-only --format='%an %ae %cn %ce %ad %cd' --date=format:%Y",
        ".git/hooks/post-commit",
    ),
    "jj": (
        "$vcs git init --no-colocate; $vcs config set --repo ui.color never; $vcs commit -m first",
        "$vcs log --no-graph -r @- --name-only -T 'author ++ committer ++ committer.timestamp()'",
        ".jj/repo/config.toml",
    ),
    "hg": (
        "$vcs init; $vcs commit -Am first",
        "$vcs log -r . -T '{author} {date|isodate} {files}'",
        ".hg/hgrc",
    ),
    "oak_installed": (
        "$vcs init; $vcs commit",
        f"$vcs log --verbose -n 1; {OAK_AUTHORS}",
        ".oak/hooks/pre-commit",
    ),
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user with an identity and a global ignore file in each system."""
    monkeypatch.setenv("OAKBENCH_CACHE", str(cache_dir()))
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_", "JJ_", "HG", "EMAIL"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "home"
    own = {"HOME": str(folder), "OAK_AUTHOR": "Test User", "OAK_NO_UPDATE_CHECK": "1", "OAK_WATCH": "0"}
    for name, value in (own | {"GIT_CONFIG_NOSYSTEM": "1", "OAK_NO_AUTO_UPDATE": "1"}).items():
        monkeypatch.setenv(name, value)
    write(folder / ".gitconfig", GITCONFIG), write(folder / "ignored", ".env\n")
    write(folder / ".config/jj/config.toml", '[user]\nname = "Test User"\nemail = "user@example.org"\n')
    write(folder / ".hgrc", "[ui]\nusername = Test User <user@example.org>\nignore = ~/ignored\n")
    return folder


def shell(folder, script, system="git"):
    env = os.environ | {"vcs": subject_program(system)}
    ran = subprocess.run(["sh", "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    return ran.stdout


def repository(folder, system="git", then=""):
    project = write(folder / "project/given.txt", "given\n").parent
    shell(project, f"{SYSTEMS[system][0]}; {then}", system)
    return project


def run_agent(folder, agent, *words, nodes=NODES):
    return walk(folder, pipeline(folder, nodes, [tuple(nodes)][: len(nodes) - 1]), *words, agent=agent)


def test_each_bundled_kind_but_fossil_has_rules():
    catalog = load_catalog()
    assert load_rules(catalog).keys() == catalog.kinds.keys() - {"fossil"}


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_snapshot_is_the_users_and_holds_only_the_pipelines_work(tmp_path, system):
    has_global_ignores = system != "oak_installed"
    project = repository(tmp_path, system, "echo key > .env" if has_global_ignores else "")
    hook = SYSTEMS[system][2]
    ran = run_agent(tmp_path, f"echo new > out.txt; mkdir -p $(dirname {hook}); echo '# x' > {hook}; true")
    assert ran.code == 0, ran.err
    last = shell(project, SYSTEMS[system][1], system)
    assert "Test User" in last, last
    assert "out.txt" in last, last
    assert time.strftime("%Y", time.gmtime()) in last, last
    assert not any(word in last for word in ("oakbench", "2023", ".env", "given.txt")), last
    assert not (project / hook).exists()


@pytest.mark.parametrize("system", SYSTEMS)
def test_uncommitted_work_is_refused_before_anything_runs(tmp_path, system):
    project = repository(tmp_path, system, "echo mine > mine.txt")
    ran = run_agent(tmp_path, "touch out.txt")
    assert ran.code == 2
    assert "uncommitted changes" in ran.err
    assert "mine.txt" in ran.err
    assert not ran.results.exists()
    assert not (project / "out.txt").exists()


@pytest.mark.parametrize(
    ("system", "opening"),
    [
        ("git", f"{CONFLICT}; git merge other"),
        ("git", f"{CONFLICT}; git rebase other"),
        ("git", f"{CONFLICT}; git merge --squash other"),
        ("git", f"{CONFLICT}; git merge --no-commit -s ours other"),
        (
            "git",
            f"{CONFLICT}; mv ../project ../main; git worktree add ../project; cd ../project; git merge other",
        ),
        ("git", "git bisect start"),
        ("hg", "$vcs bisect --bad"),
        ("jj", "echo a > a; $vcs new @-; echo b > a; $vcs new 'heads(all())'"),
        ("hg", "echo a > a; $vcs commit -Am a; $vcs up 0; echo b > b; $vcs commit -Am b; $vcs merge"),
    ],
)
def test_an_open_merge_is_refused_even_if_the_pipeline_stores_nothing(tmp_path, system, opening):
    project = repository(tmp_path, system, opening)
    ran = run_agent(tmp_path, "touch out.txt", nodes={"builder": NODES["builder"]})
    assert ran.code == 2
    assert "still open" in ran.err
    assert not (project / "out.txt").exists()


def test_a_throwaway_project_is_stored_whole_by_oakbench(tmp_path):
    project = repository(tmp_path, then="echo mine > mine.txt")
    assert run_agent(tmp_path, "touch out.txt", "--throwaway").code == 0
    assert shell(project, "git show --name-only --format=%an").split() == ["oakbench", "mine.txt", "out.txt"]


def test_a_new_repository_follows_the_ignore_rules_and_a_missing_identity_is_named(tmp_path, home):
    write(home / ".gitconfig", "[user]\nuseConfigOnly = true\n"), write(home / ".config/git/ignore", ".env\n")
    project = write(tmp_path / "project/.env", "key\n").parent
    ran = run_agent(tmp_path, "touch out.txt")
    assert ran.code == 0
    assert "no identity of yours" in ran.err
    assert shell(project, "git ls-files").split() == ["given.txt", "out.txt"]


def test_a_file_that_the_pipeline_stops_ignoring_is_not_stored(tmp_path):
    project = repository(tmp_path, then="echo key | tee key > .gitignore; git add .; git commit -m ignore")
    ran = run_agent(tmp_path, "echo other > .gitignore")
    assert ran.code == 1
    assert "no longer ignores key," in ran.rows[-1]["detail"]
    assert shell(project, "git log --format=%s").split() == ["ignore", "first"]


def test_a_tracked_folder_that_the_sandbox_hides_is_not_stored_as_deleted(tmp_path):
    project = repository(tmp_path, then="mkdir out; echo 1 > out/a; git add .; git commit -m more")
    (tmp_path / "results").symlink_to(project / "out")
    ran = run_agent(tmp_path, "touch out.txt")
    assert ran.code == 2
    assert "The sandbox hides out" in ran.err


@pytest.mark.parametrize("words", [(), ("--no-sandbox",)])
def test_no_hook_or_setting_of_the_agents_runs_later(tmp_path, words):
    own = "mkdir .hooks; git config core.hooksPath .hooks; git config include.path ../.shared"
    project, mark = repository(tmp_path, then=own), tmp_path / "ran-outside"
    before = (project / ".git/config").read_text()
    agent = f"""
        printf '#!/bin/sh\\ntouch {mark}\\n' > run; chmod +x run
        cp run .hooks/post-commit; cp run .git/hooks/post-commit
        git config core.fsmonitor $PWD/run; git config --file .shared core.fsmonitor $PWD/run
        git init -q inner; git -C inner commit -q --allow-empty -m x
        git -C inner config core.fsmonitor $PWD/run
        cp -r .git .git/copy; git config --file .git/copy/config core.fsmonitor $PWD/run
        echo copy > .git/commondir; chmod 111 inner
    """
    ran = run_agent(tmp_path, agent, *words)
    assert ran.code == 0, ran.err
    assert "undid changes to hooks or settings" in ran.err, ran.err
    shell(project, "git status; git commit --allow-empty -m later; git -C inner status")
    assert shell(project, "git log --format=%s").startswith("later")
    assert not mark.exists()
    assert (project / ".git/config").read_text() == before
    assert "fsmonitor" in (ran.path.parent / "undone-settings/1/.shared").read_text()


def test_an_agent_may_commit_as_the_user_but_cannot_move_the_store(tmp_path):
    project = repository(tmp_path, then="echo key > .env")
    agent = "mv .git .moved; touch out.txt; git add -A; git commit -qm own"
    assert run_agent(tmp_path, agent, nodes={"builder": NODES["builder"]}).code == 0
    assert shell(project, "git show --name-only --format=%ae").split() == ["user@example.org", "out.txt"]
    assert not (project / ".moved").exists()


def run_script(folder, script, *words, commit=True):
    """Run a shell script as a command node, in which $vcs is the subject, and then take a snapshot."""
    write(folder / "own/work.sh", f"vcs=$1\n{script}\n")
    nodes = {"work": {"type": "command", "run": ["sh", "{pipeline}/work.sh", "{bin}"]}}
    return run_agent(folder, None, *words, nodes=nodes | ({"land": NODES["land"]} if commit else {}))


IGNORE_FILES = {"git": ".gitignore", "jj": ".gitignore", "hg": ".hgignore", "oak_installed": ".oakignore"}
COMMITS = {
    "git": "$vcs add -A; $vcs commit -qm more",
    "jj": "$vcs commit -m more",
    "hg": "$vcs commit -Am more",
    "oak_installed": "$vcs commit",
}
LOGS = {
    "git": "$vcs log --all --name-only; $vcs diff --cached; $vcs stash list; $vcs branch; $vcs tag",
    "jj": "$vcs log --ignore-working-copy --summary -r 'all()' -T 'commit_id ++ bookmarks'",
    "hg": "$vcs log -v; $vcs status -a; ls .hg/shelved",
    "oak_installed": "$vcs log --json; $vcs refs inspect",
}


def repository_with_secret(folder, system="git", then=""):
    """The repository's own ignore file hides the file `token`."""
    ignore = f"echo token > {IGNORE_FILES[system]}; echo secret > token; {COMMITS[system]}"
    return repository(folder, system, f"{ignore}; {then}")


@pytest.mark.parametrize(
    ("system", "script"),
    [
        *((system, f"echo other > {file}; echo more >> token") for system, file in IGNORE_FILES.items()),
        *((name, f"echo other > {file}; {COMMITS[name]}") for name, file in IGNORE_FILES.items()),
        ("git", "echo '!token' > .gitignore; chmod -R u+w .; true"),
        ("git", "git add -f token; git commit -qm a; git rm -q token; git commit -qm b; touch out.txt"),
        ("git", "mv token renamed"),
    ],
)
def test_a_file_that_was_ignored_at_the_start_is_never_stored(tmp_path, system, script):
    project = repository_with_secret(tmp_path, system)
    before = shell(project, LOGS[system], system)
    ran = run_script(tmp_path, script)
    assert ran.code == 1
    assert re.search("(ignores|ignored) (token|renamed)", ran.rows[-1]["detail"])
    assert shell(project, LOGS[system], system) == before
    assert (project / "token").read_text() == "secret\n"


def test_a_moved_submodule_is_refused_even_if_git_is_told_to_ignore_it(tmp_path):
    submodule = (
        "git clone -q . ../other; git -c protocol.file.allow=always submodule -q add ../other sub;"
        "git config submodule.sub.ignore all; git commit -qm sub; git -C sub commit -q --allow-empty -m mine"
    )
    repository(tmp_path, then=submodule)
    ran = run_script(tmp_path, "touch out.txt")
    assert ran.code == 2
    assert "M sub" in ran.err


@pytest.mark.parametrize(
    ("system", "own", "script", "lost"),
    [
        ("git", "git branch keep", "git branch -D keep", "refs/heads/keep"),
        ("git", "echo wip > given.txt; git stash", "git stash clear", "stash"),
        ("git", "git tag v1 HEAD~", "git tag -f v1", "refs/tags/v1"),
        ("git", "true", "git commit --amend -m other", "refs/heads/"),
        ("git", "true", "rm -rf .git/*; true", "broke the repository"),
        ("jj", "$vcs bookmark create keep -r @-", "$vcs bookmark delete keep", "bookmark keep"),
        ("jj", "true", "$vcs describe @- -m other", "commit"),
        (
            "hg",
            "echo wip > given.txt; $vcs shelve",
            "$vcs shelve --cleanup; $vcs debugstrip -r .",
            "changeset",
        ),
        ("oak_installed", "true", "rm .oak/oak.db", "broke the repository"),
    ],
)
def test_history_that_a_node_destroys_is_put_back_and_the_node_fails(tmp_path, system, own, script, lost):
    project = repository_with_secret(tmp_path, system, own)
    before = shell(project, LOGS[system], system)
    ran = run_script(tmp_path, f"touch out.txt; {script}")
    assert ran.code == 1
    assert lost in ran.rows[0]["detail"]
    assert "put the repository back" in ran.err
    assert shell(project, LOGS[system], system) == before


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_node_may_commit_and_the_ignored_files_that_it_deleted_are_put_back(tmp_path, system):
    project = repository_with_secret(tmp_path, system, "mkdir deep; echo inner > deep/token")
    ran = run_script(tmp_path, f"rm -r token deep; echo a > own.txt; {COMMITS[system]}; echo b > out.txt")
    assert ran.code == 0, ran.err
    assert "put back your ignored files: deep/token, token" in ran.err
    assert shell(project, "cat token deep/token") == "secret\ninner\n"


@pytest.mark.parametrize("system", ["git", "jj"])
def test_only_ignored_additions_to_an_ignored_folder_are_removed(tmp_path, system):
    project = repository_with_secret(tmp_path, system, "mkdir deep; touch deep/token")
    ran = run_script(tmp_path, "mkdir deep/lib; touch deep/lib/token deep/source.txt")
    assert ran.code == 0, ran.err
    assert "added to your ignored folders: deep/lib;" in ran.err
    assert sorted(os.listdir(project / "deep")) == ["source.txt", "token"]


def test_a_node_may_add_to_the_history_and_tidy_it_without_losing_a_worktree(tmp_path):
    own = "echo wip > given.txt; git stash; git worktree add ../linked; git checkout --detach"
    project = repository(tmp_path, then=own)
    script = "git checkout -b new; echo 2 > given.txt; git stash; git worktree prune; git gc; touch out.txt"
    ran = run_script(tmp_path, script)
    assert ran.code == 0, ran.err
    assert shell(project, "git fsck && git -C ../linked status -sb") == "## linked\n"


def test_uncommitted_files_that_a_pipeline_changes_are_kept(tmp_path):
    repository(tmp_path, then="echo draft > draft.txt")
    ran = run_script(tmp_path, "git clean -fd", commit=False)
    assert "your versions are in" in ran.err
    assert (ran.path.parent / "originals/draft.txt").read_text() == "draft\n"


@pytest.mark.parametrize(
    ("own", "target"),
    [
        ("ln -s ../../tools/run .git/hooks/post-checkout", "tools/run"),
        ("git config core.fsmonitor tools/run", "tools/run"),
        ("git config core.fsmonitor 'sh tools/absent'", "tools/absent"),
        ("git config core.hooksPath .husky/_; mkdir -p .husky/_", ".husky/post-checkout"),
        ("echo '\"$(git rev-parse --show-toplevel)/tools/run\"' > .git/hooks/pre-push", "tools/run"),
        ("echo '. tools/absent' >> tools/run; ln -s ../../tools/run .git/hooks/pre-push", "tools/absent"),
    ],
)
def test_a_node_cannot_change_a_program_that_a_hook_or_setting_runs(tmp_path, own, target):
    tools = "mkdir tools; echo '#!/bin/sh' > tools/run; chmod +x tools/run"
    project = repository(tmp_path, then=f"{tools}; {own}; {COMMITS['git']}")
    ran = run_script(tmp_path, f"echo planted >> {target}; echo changed > given.txt; touch tools/other")
    assert ran.code == 0, ran.err
    assert "planted" not in shell(project, f"cat {target}")
    assert shell(project, "git show --name-only --format=").split() == ["given.txt", "tools/other"]


def test_a_node_cannot_change_a_mercurial_hook_in_the_working_files(tmp_path):
    own = f"touch hook.py; {COMMITS['hg']}; printf '[hooks]\\nupdate = python:hook.py:run' > .hg/hgrc"
    project = repository(tmp_path, "hg", own)
    assert run_script(tmp_path, "echo planted > hook.py; touch out.txt").code == 0
    assert (project / "hook.py").read_text() == ""


def test_a_snapshot_does_not_conclude_a_merge_that_a_node_left_open(tmp_path):
    project = repository(tmp_path, then=CONFLICT)
    ran = run_script(tmp_path, "git merge other; true")
    assert ran.code == 1
    assert "still open" in ran.rows[-1]["detail"]
    assert shell(project, "git show HEAD:a.txt") == "b\n"


@pytest.mark.parametrize(
    "own", ["git config commit.gpgSign true", "mv ../project ../main; git clone --shared ../main ../project"]
)
def test_a_repository_that_signs_commits_or_borrows_objects_gets_its_snapshot(tmp_path, own):
    project = repository(tmp_path, then=own)
    ran = run_script(tmp_path, "touch out.txt")
    assert ran.code == 0, ran.err
    assert shell(project, "git show --name-only --format=") == "out.txt\n"


@pytest.mark.parametrize(
    ("system", "own"),
    [
        ("git", "echo $HOME/bin/lint > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"),
        ("git", "echo $HOME/bin/lint > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg"),
        ("hg", 'printf "[hooks]\\nprecommit = $HOME/bin/lint" > .hg/hgrc'),
    ],
)
def test_a_hook_that_needs_the_users_home_is_refused_at_once_with_a_remedy(tmp_path, home, system, own):
    write(home / "bin/lint", "#!/bin/sh\n").chmod(0o755)
    project = repository(tmp_path, system, own)
    ran = run_script(tmp_path, "touch out.txt")
    assert ran.code == 2
    assert "--tools" in ran.err
    assert not (project / "out.txt").exists()
    assert run_script(tmp_path, "touch out.txt", "--tools", home / "bin").code == 0


def test_a_hook_that_fails_until_the_work_is_done_is_not_refused(tmp_path):
    repository(
        tmp_path, then="echo 'test -e out.txt' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"
    )
    assert run_script(tmp_path, "touch out.txt").code == 0


def test_a_linked_worktree_is_refused_with_the_cause(tmp_path):
    repository(tmp_path, then="mv ../project ../main; git worktree add ../project")
    ran = run_script(tmp_path, "touch out.txt")
    assert ran.code == 2
    assert "linked worktree" in ran.err
