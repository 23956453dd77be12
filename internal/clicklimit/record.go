package clicklimit

import (
	"net/http"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// What one request adds to the records.
var (
	asClick     = records.Counts{Clicks: 1}
	asRejection = records.Counts{Rejected: 1}
)

// isClick reports whether a request can stand for something that a person did. One that
// only looks, fetches ahead, or goes on with a download does not. A write always does.
func isClick(r *http.Request) bool {
	if r.Method != http.MethodGet {
		return r.Method != http.MethodHead
	}
	return !fingerprint.IsPrefetch(r.Header) && !isLaterPart(exchange.FirstValue(r.Header, "Range"))
}

// isLaterPart reports whether a Range header asks for a part that does not start the download.
func isLaterPart(ranges string) bool {
	unit, ranges, _ := strings.Cut(ranges, "=")
	first, _, isRange := strings.Cut(strings.TrimSpace(ranges), "-")
	return isRange && strings.EqualFold(unit, "bytes") && (first == "" || strings.TrimLeft(first, "0") != "")
}

// record counts the request, unless an earlier directive has done so in the same zone.
func (c *click) record(as records.Counts) {
	if c.Buffer == nil || c.RecordIf != nil && !c.RecordIf(c.R) {
		return
	}
	for earlier := c.earlier; earlier != nil; earlier = earlier.earlier {
		if !earlier.isRecorded || earlier.Zone != c.Zone {
			continue
		}
		if earlier.counted.Target == "" && c.Target != nil {
			earlier.retarget(c.target())
		}
		if earlier.DryRun && !c.DryRun { // what happened counts, and not what would have
			earlier.recount(as)
		}
		return
	}
	c.isRecorded = true
	c.counted = records.Row{User: c.request.User, Minute: c.Buffer.Minute(), Target: c.target()}
	c.recount(as)
}

// recount changes what the request counts as, if this click recorded it.
func (c *click) recount(as records.Counts) {
	if !c.isRecorded || c.counted.Counts == as {
		return
	}
	change := c.counted
	change.Counts = c.counted.Negated()
	change.Add(as)
	c.Buffer.Add(change, c.ClientIP())
	c.counted.Counts = as
}

// retarget moves the request, which this click has recorded, to a target.
func (c *click) retarget(target string) {
	counts := c.counted.Counts
	c.recount(records.Counts{})
	c.counted.Target = target
	c.recount(counts)
}
