# Lints the Emacs client, and tests it against the real server.
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
cp clients/emacs/*.el "$home"
cd "$home"
# An empty environment, so that no key or setting of the user's is found.
batch() {
    env -i PATH="$PATH" HOME="$home" TMPDIR="$home" LANG=C.UTF-8 emacs -Q --batch -L . "$@"
}

batch --eval '(setq byte-compile-error-on-warn t)' -f batch-byte-compile ./*.el
# checkdoc only warns.
batch --eval '(progn (checkdoc-file "pi-rpc.el") (kill-emacs (if (get-buffer "*Warnings*") 1 0)))'
batch -l pi-rpc-tests -f ert-run-tests-batch-and-exit
