package records

import (
	"context"
	"maps"
	"slices"
)

// Peaks says how busy the users' busiest minutes were, in requests, passed or refused.
type Peaks struct {
	Users int64 `json:"users"`
	// Half of the users stayed within Median, 99 of 100 within P99, and all within Most.
	Median int64 `json:"median"`
	P99    int64 `json:"p99"`
	Most   int64 `json:"most"`
}

// Peaks reads every minute within a filter. It leaves out Overflow, which is many users.
func (z *Zone) Peaks(ctx context.Context, f Filter) (peaks Peaks, err error) {
	usersByPeak := make(map[int64]int64)
	err = z.EachStore(ctx, func(store Store) error {
		return store.Summaries(ctx, f, nil, func(s Summary) {
			if s.Peak > 0 && s.User != Overflow {
				usersByPeak[s.Peak]++
				peaks.Users++
			}
		})
	})
	var below int64 // the users with a lower peak
	for _, peak := range slices.Sorted(maps.Keys(usersByPeak)) {
		if 2*below < peaks.Users {
			peaks.Median = peak
		}
		if 100*below < 99*peaks.Users {
			peaks.P99 = peak
		}
		peaks.Most = peak
		below += usersByPeak[peak]
	}
	return peaks, err
}
