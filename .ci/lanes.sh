# Runs shell functions side by side. Source this from bash.

LOGS=build/ci

step() {
    printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
    "$@"
}

can_isolate() {
    unshare --mount --net true 2>/dev/null
}

# Runs a command with mounts and ports of its own. `epochfs run` prepares and sums up every mount
# that it can see, and a test that has found a free port expects it to stay free.
isolated() {
    if can_isolate; then
        unshare --mount --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
    else
        "$@"
    fi
}

# side_by_side FUNCTION...: prints each one's output when it ends, and fails if any of them did.
side_by_side() {
    local -A lanes=()
    local failed=() lane pid status
    mkdir -p "$LOGS"
    trap abandon_lanes INT TERM HUP
    # Without job control the lanes would ignore SIGINT, which some tests send.
    set -m
    for lane; do
        (set +m && "$lane") </dev/null >"$LOGS/$lane.log" 2>&1 &
        lanes[$!]=$lane
    done
    set +m
    printf '\n== started %s (at %d s); output in %s\n' "$*" "$SECONDS" "$LOGS"
    while ((${#lanes[@]})); do
        for pid in "${!lanes[@]}"; do
            if kill -0 "$pid" 2>/dev/null; then continue; fi
            lane=${lanes[$pid]} status=0
            wait "$pid" || status=$?
            unset "lanes[$pid]"
            cat "$LOGS/$lane.log"
            printf '\n== %s ended with status %d (at %d s)\n' "$lane" "$status" "$SECONDS"
            ((status == 0)) || failed+=("$lane")
        done
        # `wait -n` misses a job that has ended before it is called.
        sleep 0.2
    done
    trap - INT TERM HUP
    if ((${#failed[@]})); then
        printf '\n== FAILED: %s\n' "${failed[*]}"
        return 1
    fi
}

abandon_lanes() {
    for pid in "${!lanes[@]}"; do
        kill -INT -- "-$pid" 2>/dev/null || true
        cat "$LOGS/${lanes[$pid]}.log"
        printf '\n== %s was interrupted (at %d s)\n' "${lanes[$pid]}" "$SECONDS"
    done
    exit 1
}
