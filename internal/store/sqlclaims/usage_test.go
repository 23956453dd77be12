package sqlclaims

import (
	"fmt"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

func TestEvictions(t *testing.T) {
	const capacity = 1600 // so eviction starts above 1100, and the last resort above 1400
	for _, c := range []struct {
		name    string
		clients []holding
		want    string
	}{
		{"there is room", []holding{{100, 1000}}, "map[]"},
		{"the largest holder gives it all", []holding{{10, 100}, {90, 1000}}, "map[1:200]"},
		{"two large holders end level", []holding{{0, 600}, {0, 500}, {0, 100}}, "map[0:150 1:50]"},
		{"a flood of claims costs the others nothing", []holding{{1000, 0}, {50, 150}}, "map[]"},
		{"until the store is all but full", []holding{{1200, 0}, {50, 200}}, "map[1:150]"},
	} {
		var usage usageByClient
		for i, h := range c.clients {
			usage.add(quota.Share(i), h)
		}
		if got := fmt.Sprint(usage.evictions(usage.total.bytes(), capacity)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestTheDefaultCapFollowsTheDisk(t *testing.T) {
	const GiB = 1 << 30
	for room, want := range map[int64]int64{800 << 20: 700 << 20, 2 * GiB: GiB, 40 * GiB: 20 * GiB, 4000 * GiB: 64 * GiB} {
		if got := capacityFor(room); got != want {
			t.Errorf("with %d bytes of room the cap is %d, want %d", room, got, want)
		}
	}
	const day = 100 * 86_400 * 1200 // 100 keys a second, of 1.2 kB each
	if kept := mark(capacityFor(32*GiB), evictAbove); kept < day {
		t.Errorf("32 GiB of room keep %d bytes, and a day needs %d", kept, day)
	}
}
