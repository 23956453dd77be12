package records

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// OtherTarget stands for all requests that have no target of their own. It is not
// stored: it is what the targets leave of the whole, so the two always add up.
const OtherTarget = "(other)"

const (
	// MaxTargets bounds the targets of a shard. Clients choose them, so that number is shared
	// out between the addresses that brought them in, by the rule of package quota.
	MaxTargets = 10_000
	// MaxTargetsOfUser bounds those that one user brings in from one address, which others may have too.
	MaxTargetsOfUser = MaxTargets / 4

	maxTarget = 200 // bytes
)

// Target returns the target under which a text is recorded, or "" for none. Every
// store can hold it. Unlike users, two texts may have the same one.
func Target(text string) string {
	if len(text) > maxTarget {
		const ellipsis = "…"
		text = strings.ToValidUTF8(text[:maxTarget-len(ellipsis)], "") + ellipsis
	}
	text = strings.TrimSpace(text)
	if !storable(text) {
		text = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\xff"), "?")
	}
	if text == OtherTarget {
		return ""
	}
	return text
}

// Origin says who brought a target in, by two of the buckets that package quota calls
// shares: that of the address, and that of the user at this address.
type Origin struct{ User, Address quota.Share }

// OriginOf returns who would bring in the target of a row.
func OriginOf(r Row) Origin { return Origin{User: quota.ShareOf(r.User) ^ r.Share, Address: r.Share} }

// Origins counts a shard's targets by who brought them in. The zero value has none.
type Origins struct {
	all               int64
	byUser, byAddress [quota.ShareCount]int64
}

// Add counts a target.
func (o *Origins) Add(origin Origin) {
	o.all++
	o.byUser[origin.User%quota.ShareCount]++
	o.byAddress[origin.Address%quota.ShareCount]++
}

// Admits reports whether one more target may come from an origin.
func (o *Origins) Admits(origin Origin) bool {
	return o.byUser[origin.User%quota.ShareCount] < MaxTargetsOfUser &&
		quota.Admits(MaxTargets, o.all+1, o.byAddress[origin.Address%quota.ShareCount]+1)
}

// Targets returns the counts of each target within a filter, most clicks first. They add up to the whole.
func (z *Zone) Targets(ctx context.Context, f Filter) (rows []Row, err error) {
	err = z.EachStore(ctx, func(store Store) error {
		for _, shard := range store.Shards() {
			targets, rest, err := shard.Targets(ctx, f)
			if err != nil {
				return err
			}
			for _, r := range targets {
				rest.Add(r.Negated())
			}
			rows = append(append(rows, targets...), Row{Target: OtherTarget, Counts: rest})
		}
		return nil
	})
	rows = slices.DeleteFunc(Sum(rows, ByTarget), func(r Row) bool { return r.Counts == Counts{} })
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(b.Clicks, a.Clicks) })
	return rows, err
}

// DropIdleTargets drops the totals of some targets that have had no request for a day, the smallest
// first. Once a user's share could be full, it drops those that had only one request ever, as a
// scanner's have. Past the high water mark of most, it drops more, but none with thousands of requests.
func DropIdleTargets(ctx context.Context, shard Shard, most int64) error {
	size, err := shard.Size(ctx)
	if err != nil || size.Targets <= min(HighWater(most), MaxTargetsOfUser-1) {
		return err
	}
	all, _, allErr := shard.Targets(ctx, Filter{})
	recent, _, recentErr := shard.Targets(ctx, Filter{From: MinuteOf(time.Now().Add(-day)), To: LastMinute})
	if err := cmp.Or(allErr, recentErr); err != nil {
		return err
	}
	isRecent := make(map[string]bool)
	for _, r := range recent {
		isRecent[r.Target] = true
	}
	idle := slices.DeleteFunc(all, func(r Row) bool { return isRecent[r.Target] || r.Requests() > rowsPerStep })
	slices.SortFunc(idle, func(a, b Row) int { return cmp.Compare(a.Requests(), b.Requests()) })
	count := int64(sort.Search(len(idle), func(i int) bool { return idle[i].Requests() > 1 }))
	if size.Targets > HighWater(most) {
		count = max(count, size.Targets-lowWater(most))
	}
	idle = idle[:min(int64(len(idle)), count)]
	for len(idle) > 0 && err == nil {
		var step []string
		for rows := int64(0); len(idle) > 0 && rows < rowsPerStep; idle = idle[1:] {
			step = append(step, idle[0].Target)
			rows += 4 + idle[0].Requests() // no target has more users than requests
		}
		err = shard.DropTargets(ctx, step)
	}
	return err
}
