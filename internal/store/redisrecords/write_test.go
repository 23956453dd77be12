package redisrecords

import (
	"fmt"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

func TestAMergeTakesFewerPartsOfRowsWithTargets(t *testing.T) {
	const usersInPart = mergeWork / 8
	for target, want := range map[string]int{"": 8, "/buy": 2} {
		parts := make([]string, partCount)
		for i := range parts {
			for entry := range 3 * usersInPart {
				row := records.Row{User: fmt.Sprint(i, " ", entry/3), Target: target, Counts: records.Counts{Clicks: 1}}
				parts[i] += string(records.AppendEntry(nil, row))
			}
		}
		rows, taken, err := sumSomeParts(parts)
		if err != nil || len(taken) != want || len(rows) != want*usersInPart || rows[0].Clicks != 3 {
			t.Errorf("with the target %q it takes %d rows of %d parts, want %d parts: %v", target, len(rows), len(taken), want, err)
		}
	}
}
