# Reads the output of benchmarks in which each of ours comes before its peers, and prints
# their figures divided by ours. Above 1 we are better.

BEGIN {
	unit_count = split("ns/op p99-ns caddy-ns/op redis-ns/op", units)
	print "Theirs divided by ours, within each round: median (lowest to highest)"
	printf "%-50s %-20s %-20s %-20s %s\n", "", "time", "p99", "Caddy's CPU time", "Redis's CPU time"
}

/^Benchmark.*impl=/ && NF >= 4 {
	split($1, parts, "/impl=")
	sub(/-[0-9]+$/, "", parts[2])
	row = substr(parts[1], 10) ":" parts[2]
	if (parts[2] != "ours" && !(row in seen)) {
		seen[row]
		rows[++row_count] = row
	}
	for (i = 3; i < NF; i += 2) {
		unit = $(i + 1)
		if (parts[2] == "ours") ours[parts[1], unit] = $i
		else if (ours[parts[1], unit] > 0) insert(row SUBSEP unit, $i / ours[parts[1], unit])
	}
}

END {
	for (r = 1; r <= row_count; r++) {
		printf "%-50s", rows[r]
		for (u = 1; u <= unit_count; u++) printf " %-20s", summary(rows[r] SUBSEP units[u])
		print ""
	}
}

# insert keeps the ratios of a cell in order.
function insert(cell, ratio,    at) {
	for (at = ++count[cell]; at > 1 && ratios[cell, at - 1] > ratio; at--) ratios[cell, at] = ratios[cell, at - 1]
	ratios[cell, at] = ratio
}

function summary(cell,    n, median) {
	n = count[cell]
	if (!n) return ""
	median = (ratios[cell, int((n + 1) / 2)] + ratios[cell, int(n / 2) + 1]) / 2
	return sprintf("%.2f (%.2f to %.2f)", median, ratios[cell, 1], ratios[cell, n])
}
