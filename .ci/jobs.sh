# Runs steps side by side, and prints the output of each in one piece. Needs $scratch.
job_ids=() job_titles=()

# Usage: start TITLE COMMAND...
start() {
    set -m  # The job gets a process group to be stopped by, and does not ignore SIGINT.
    (set +m; SECONDS=0; "${@:2}"; echo "($SECONDS s)") </dev/null >"$scratch/job${#job_ids[@]}.log" 2>&1 &
    set +m
    job_ids+=($!) job_titles+=("$1")
}

# Usage: start TITLE giving_way COMMAND... For work with no time limit, which fills idle moments.
giving_way() {
    renice -n 10 -p "$BASHPID" >/dev/null
    "$@"
}

# Waits for the jobs, and exits if any failed.
finish() {
    local index failed=()
    for index in "${!job_ids[@]}"; do
        echo "== ${job_titles[index]}"
        wait "${job_ids[index]}" || failed+=("${job_titles[index]}")
        unset 'job_ids[index]'
        cat "$scratch/job$index.log"
    done
    job_ids=() job_titles=()
    if [ ${#failed[@]} != 0 ]; then
        printf 'FAILED: %s\n' "${failed[@]}" >&2
        exit 1
    fi
}

stop_jobs() {
    local id
    for id in "${job_ids[@]}"; do
        kill -- "-$id" 2>/dev/null || true
    done
}
