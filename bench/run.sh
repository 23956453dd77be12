#!/usr/bin/env bash
# Usage: run.sh <benchmarks> [<rows>], both patterns of go test.
#
# Runs the benchmarks in rounds, so that each of ours alternates with its peers,
# and prints benchstat's tables and the ratios. row_test.go names more variables.
#   ROUNDS      how many rounds (default 3)
#   CADDY       a Caddy binary with this plugin
#   PEER_CADDY  a Caddy binary with caddy-ratelimit (optional)
#   RESULTS     a file to which the results are added (optional); the tables are of all in it
set -euo pipefail
cd "$(dirname "$0")"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
results=${RESULTS:-$work/results}
go test -c -o "$work/bench" .

# Each benchmark gets a process of its own, so that none inherits another's heap.
for round in $(seq "${ROUNDS:-3}"); do
	echo "round $round" >&2
	for name in $("$work/bench" -test.list "$1"); do
		if ! "$work/bench" -test.run '^$' -test.bench "^$name\$/${2:-}" >"$work/last" 2>"$work/log"; then
			cat "$work/last" "$work/log" >&2
			exit 1
		fi
		cat "$work/last" >>"$results"
	done
done

go tool benchstat -col /impl "$results"
echo
awk -f ratios.awk "$results"
