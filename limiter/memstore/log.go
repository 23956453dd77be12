package memstore

import (
	"slices"
	"sort"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// compactAt is the number of charges, for each window, at which a log is
// compacted. It is a little more than a compacted log can hold.
const compactAt = 160

// charge is an entry of a log: the cost of one request, or of several that were
// merged. It holds a running sum and not its own cost, so that a binary search
// finds a window's use however long the log is.
type charge struct {
	at time.Duration
	// before is the log's total before this charge was added.
	before int64
}

// log is a sliding log: the charges of a budget, oldest first. All of the
// budget's windows read the same log.
type log struct {
	charges []charge
	// total is the sum of all charges so far, also of those that were dropped.
	total int64
}

// firstAfter returns the index of the oldest charge that is later than t.
func (l log) firstAfter(t time.Duration) int {
	if len(l.charges) == 0 || l.charges[0].at > t { // the usual answer needs no search
		return 0
	}
	return sort.Search(len(l.charges), func(i int) bool { return l.charges[i].at > t })
}

// since returns the sum of the charges from index i on.
func (l log) since(i int) int64 {
	if i == len(l.charges) {
		return 0
	}
	return l.total - l.charges[i].before
}

// fits returns when cost fits in a window; that may be in the past.
func (l log) fits(w limiter.Window, cost int64) time.Duration {
	allowed := w.Limit - cost
	if l.since(0) <= allowed {
		return 0
	}
	mustExpire := sort.Search(len(l.charges), func(i int) bool { return l.since(i+1) <= allowed })
	return l.charges[min(mustExpire, len(l.charges)-1)].at + w.Period
}

// usage returns what is charged in the window that ends now.
func (l log) usage(period, now time.Duration) limiter.Usage {
	i := l.firstAfter(now - period)
	if i == len(l.charges) {
		return limiter.Usage{}
	}
	return limiter.Usage{Used: l.since(i), Reset: l.charges[i].at + period - now}
}

// report describes in d the window that is closest to refusing. That is the one
// that would refuse the same cost for longest, or else has least left.
func (l log) report(d *limiter.Decision, windows []limiter.Window, cost int64, now time.Duration) {
	var longest time.Duration
	cost = max(cost, 1)
	for i, w := range windows {
		usage := l.usage(w.Period, now)
		remaining := max(0, w.Limit-usage.Used)
		var wait time.Duration
		if remaining < cost {
			wait = l.fits(w, cost) - now
			usage.Reset = wait
		}
		if i == 0 || wait > longest || longest == 0 && remaining < d.Remaining {
			d.Window, d.Remaining, d.Reset = i, remaining, usage.Reset
			longest = wait
		}
	}
}

// last returns the time of the newest charge, or zero if there is none.
func (l log) last() time.Duration {
	if len(l.charges) == 0 {
		return 0
	}
	return l.charges[len(l.charges)-1].at
}

// sameGrain reports whether a window allows charges at these times to be merged.
func sameGrain(earlier, later time.Duration, w limiter.Window) bool {
	if w.Limit <= limiter.ExactLimit {
		return earlier == later
	}
	grain := w.Grain()
	return later-earlier < grain && earlier/grain == later/grain
}

// compact shortens the log. A charge that has left the short windows needs only
// the coarser grain of the shortest window that it is still in.
func (l *log) compact(windows []limiter.Window, now time.Duration) {
	kept := l.charges[:1]
	w := len(windows) - 1
	for _, c := range l.charges[1:] {
		for w > 0 && c.at > now-windows[w-1].Period {
			w--
		}
		if last := &kept[len(kept)-1]; last.at > now-windows[w].Period && sameGrain(last.at, c.at, windows[w]) {
			last.at = c.at
		} else {
			kept = append(kept, c)
		}
	}
	l.charges = kept
}

// refund takes back the cost that was charged at a time. A merge may have moved
// that charge later, by up to 1/64 of the longest window.
func (l *log) refund(at time.Duration, cost int64, longest time.Duration) {
	i := l.firstAfter(at - 1)
	if i == len(l.charges) || l.charges[i].at-at > longest/64 {
		return
	}
	held := l.since(i) - l.since(i+1)
	cost = min(cost, held)
	for later := i + 1; later < len(l.charges); later++ {
		l.charges[later].before -= cost
	}
	l.total -= cost
	if cost == held {
		l.charges = slices.Delete(l.charges, i, i+1)
	}
}
