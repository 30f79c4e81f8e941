bin=$(command -v -- "$bin") || { echo "the subject's program was not found; name it with BIN=PATH" >&2; exit 2; }
case $bin in /*) ;; *) bin=$PWD/$bin ;; esac
trial=$(mktemp -d "${TMPDIR:-/tmp}/oakbench-replay.XXXXXX")
unexpected=0 server= exec=
trap 'cd /; [ -z "$server" ] || kill "$server" || :
    if [ -n "${KEEP:-}" ]; then echo "kept: $trial"; else rm -rf -- "$trial"; fi' EXIT
trap 'exit 130' INT TERM
umask 022
build=$(dirname -- "$(readlink -f -- "$bin")") launcher_for_bin=

# Makes the system's name start the subject. A script may be a wrapper, and must not find itself on PATH.
write_launcher() {
    mkdir "$trial/path.bin"
    if [ "$(head -c 2 -- "$bin" | tr -d '\0')" = '#!' ]; then
        ln -s -- "$bin" "$trial/program"
        printf '#!/bin/sh\nPATH=${PATH#*:}\nexec "$(readlink -- "${0%%/*/*}/program")" "$@"\n' >"$trial/path.bin/$1"
        chmod +x "$trial/path.bin/$1"
    else
        ln -s -- "$bin" "$trial/path.bin/$1"
        launcher_for_bin=$trial/path.bin:
    fi
}

enter() {
    work=$trial/$1 home=$trial/$2
    [ -d "$home" ] || { mkdir "$home"; write_home_files; }
    mkdir -p "$work"; cd "$work"
}
free_port() { "$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
serve() { (exec=exec; clean "$@") >"$trial/server.log" 2>&1 & server=$!; sleep 1; }
fixture() { (cd "$home" && "$python" -m oakbench fixture "$work" --recipe "$recipe" "$@"); }
save() { cp -pR -- "$work" "$trial/saved"; }
undo() { cd /; rm -rf -- "$work" "$trial/clone"; mv -- "$trial/saved" "$work"; cd "$work"; }
step() { sync; printf '\n== %s\n' "$1"; }

# `timed` and `untimed` take the expected exit codes, separated by commas, and then the command.
timed() {
    codes=$1; shift
    code=0; started=$(date +%s%N)
    clean "$@" >"$trial/output" 2>&1 || code=$?
    ended=$(date +%s%N)
    case $ended in
        *N) took="untimed, since date has no %N" ;;
        *) took=$(((ended - started) / 100000)); took="$((took / 10)).$((took % 10)) ms" ;;
    esac
    head -n 10 "$trial/output" | cat -v
    echo "-> $took, exit $code, $(($(wc -c <"$trial/output"))) bytes"
    case ,$codes, in *,$code,*) ;; *) unexpected=1; echo "-> expected exit $codes" ;; esac
}
untimed() {
    codes=$1; shift
    code=0
    clean "$@" >"$trial/output" 2>&1 || code=$?
    case ,$codes, in *,$code,*) ;; *) cat -v "$trial/output"; echo "-> untimed step: exit $code"; exit 1 ;; esac
}
