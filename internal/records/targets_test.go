package records_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// oneShard are users whom Redis keeps in the same shard.
func (z zone) oneShard(count int) (users []string, shard records.Shard) {
	shard = z.store.Shards()[0]
	var rows []records.Row
	for i := range 30 * count {
		rows = append(rows, row(fmt.Sprint("user-", i), noon, 0, 0))
	}
	z.write("users", 1, rows...)
	smallest, err := shard.Smallest(z.Context(), records.Cursor{}, count)
	testenv.Must(z, err)
	return records.UsersOf(smallest), shard
}

// clicksOn returns one click of a user from an address's share on each of some targets.
func clicksOn(prefix string, count int, user string, share quota.Share, minute records.Minute) (rows []records.Row) {
	for i := range count {
		r := row(user, minute, 1, 0)
		r.Target, r.Share = fmt.Sprint(prefix, i), share
		rows = append(rows, r)
	}
	return rows
}

func countTargets(rows []records.Row, prefix string) int {
	return len(slices.DeleteFunc(slices.Clone(rows), func(r records.Row) bool { return !strings.HasPrefix(r.Target, prefix) }))
}

func aClientCrowdsOutNoTarget(z zone) {
	users, _ := z.oneShard(5)
	z.write("w", 1, clicksOn("/junk0/", 3000, users[0], 1, noon)...)
	z.write("w", 2, clicksOn("/neighbour/", 10, users[4], 1, noon)...)
	for i := 1; i < 4; i++ {
		z.write("w", int64(2+i), clicksOn(fmt.Sprint("/junk", i, "/"), 2600, users[i], 1, noon)...)
	}
	z.write("w", 6, clicksOn("/real/", 200, users[4], 2, noon)...)

	targets := z.targets(records.Filter{})
	for prefix, want := range map[string]int{"/junk0/": 2500, "/neighbour/": 10, "/junk": 7490, "/real/": 156} {
		if got := countTargets(targets, prefix); got != want {
			z.Errorf("%d targets start with %s, want %d", got, prefix, want)
		}
	}
	z.equal(sumOf(targets), row("", 0, 3000+10+3*2600+200, 0))
}

func idleTargetsMakeRoom(z zone) {
	users, shard := z.oneShard(64)
	now := records.MinuteOf(time.Now())
	rows := clicksOn("/large/", 100, users[0], 0, now-2*day)
	for i := range rows {
		rows[i].Clicks = 2
	}
	for i, user := range users[1:] {
		minute, prefix := now, "/fresh/"
		if i < 10 {
			minute, prefix = now-2*day, "/idle/"
		}
		rows = append(rows, clicksOn(fmt.Sprint(prefix, i, "/"), 150, user, quota.Share(i+1), minute)...)
	}
	z.write("w", 1, rows...)
	testenv.Must(z, records.DropIdleTargets(z.Context(), shard, records.MaxTargets))

	targets := z.targets(records.Filter{})
	size, err := shard.Size(z.Context())
	idle, large, fresh := countTargets(targets, "/idle/"), countTargets(targets, "/large/"), countTargets(targets, "/fresh/")
	if idle != 0 || large != 50 || fresh != 53*150 || size.Targets != 8000 || size.TargetTotals != 8000 || err != nil {
		z.Errorf("%d idle, %d large and %d fresh targets are left; the size is %+v, %v", idle, large, fresh, size, err)
	}
	z.equal(sumOf(targets), sumOf(rows)...)
	testenv.Must(z, records.DropIdleTargets(z.Context(), shard, 0))
	if left := z.targets(records.Filter{}); countTargets(left, "/large/") != 0 || countTargets(left, "/fresh/") != fresh {
		z.Error("a zone that forgets targets must drop just the idle ones")
	}
}

func aScannersTargetsGoAndCanBeErased(z zone) {
	users, shard := z.oneShard(1)
	now := records.MinuteOf(time.Now())
	z.write("w", 1, slices.Concat(clicksOn("/scan/", 2500, users[0], 1, now-2*day), clicksOn("/scan/", 7, users[0], 1, now-3*day))...)
	testenv.Must(z, records.DropIdleTargets(z.Context(), shard, records.MaxTargets))
	z.write("w", 2, clicksOn("/again/", 2000, users[0], 1, now)...)
	if targets := z.targets(records.Filter{}); countTargets(targets, "/scan/") != 7 || countTargets(targets, "/again/") != 2000 {
		z.Errorf("%d targets are left", len(targets))
	}
	top, err := records.Top(z.Context(), z.store, records.TopQuery{Filter: records.Filter{Target: "/scan/99", To: now}, N: 1})
	testenv.Must(z, err)
	z.equal(top, row(users[0], 0, 1, 0))

	testenv.Must(z, z.store.Erase(z.Context(), users[0]))
	size, err := shard.Size(z.Context())
	if size.Targets+size.TargetTotals+size.TargetMinuteRows != 0 || err != nil {
		z.Errorf("the size is %+v, %v", size, err)
	}
}

func targetsCostNoOneTheirHistory(z zone) {
	n := z.startNode(4000)
	now := n.Minute()
	rows := []records.Row{row("ann", now-3*day, 1, 0)}
	for age := range records.Minute(50) {
		rows = append(rows, clicksOn("/", 100, "crawler", 0, now-age)...)
	}
	n.add(rows...)
	n.stop()
	z.holdsAllOf(rows, 0)
	z.equal(z.targets(records.Filter{}), records.Sum(rows, records.ByTarget)...)
	if newest := z.targets(records.Filter{From: now, To: now + 1}); len(newest) != 100 {
		z.Errorf("the newest minute has %d targets", len(newest))
	}
}

func TestTarget(t *testing.T) {
	for text, want := range map[string]string{
		"/buy": "/buy", "\t/buy \n": "/buy", "/a\x00b\xff": "/a?b?", records.OtherTarget: "", "": "",
		strings.Repeat("长", 100): strings.Repeat("长", 65) + "…",
	} {
		if got := records.Target(text); got != want {
			t.Errorf("Target(%q) = %q, want %q", text, got, want)
		}
	}
}
