package redisquota

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
)

const megabyte = 1 << 20

type fakeServer struct {
	limit  int64
	evicts bool
	used   atomic.Int64
}

func (s *fakeServer) ReadMemory() (redisconn.Memory, error) {
	return redisconn.Memory{Limit: s.limit, Used: min(s.used.Load(), s.limit), Evicts: s.evicts}, nil
}

// flood writes a client's entries through all nodes until each refuses, and returns the megabytes.
func flood(server *fakeServer, share quota.Share, nodes ...*Quota) int64 {
	const bytes = 64 << 10
	var written int64
	for admitted := true; admitted && written < 1000*megabyte; {
		admitted = false
		for _, q := range nodes {
			if q.Admits(share) {
				admitted = true
				server.used.Add(bytes)
				q.AddEntry(share, bytes, time.Hour)
				written += bytes
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	return written / megabyte
}

func TestAClientStopsShortOfWhatIsFree(t *testing.T) {
	for name, c := range map[string]struct {
		limit, others, want int64
		nodes               int
		evicts              bool
	}{
		"an empty server":         {limit: 160, nodes: 1, want: 140},
		"others hold half":        {limit: 160, others: 80, nodes: 1, want: 70},
		"three nodes":             {limit: 160, nodes: 3, want: 152},
		"a cache fills it":        {limit: 160, others: 160, evicts: true, nodes: 1, want: 70},
		"evicting but empty":      {limit: 160, evicts: true, nodes: 1, want: 140},
		"the limit is not told":   {nodes: 1, want: 1000},
		"others have just filled": {limit: 160, others: 160, nodes: 1, want: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &fakeServer{limit: c.limit * megabyte, evicts: c.evicts}
			server.used.Store(c.others * megabyte)
			nodes := make([]*Quota, c.nodes)
			for i := range nodes {
				nodes[i] = New(server)
			}
			if got := flood(server, 1, nodes...); got < c.want-1 || got > c.want+2 {
				t.Errorf("%s: a client wrote %d MB, want about %d", name, got, c.want)
			}
			if !nodes[0].Admits(2) {
				t.Errorf("%s: another client is refused", name)
			}
		})
	}
}

func TestARefusedClientIsAdmittedWhenItsEntriesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{limit: 16 * megabyte}
		q := New(server)
		flood(server, 1, q)
		for _, step := range []struct {
			pass time.Duration
			want bool
		}{{59 * time.Minute, false}, {7 * time.Minute, true}} {
			time.Sleep(step.pass)
			q.Admits(1)
			synctest.Wait()
			if q.Admits(1) != step.want {
				t.Errorf("after a further %v, admitted is %v", step.pass, !step.want)
			}
		}
	})
}

func TestExcess(t *testing.T) {
	for name, c := range map[string]struct {
		limit, others, responses, want int64
		evicts, refused                bool
	}{
		"under three quarters":     {limit: 160, responses: 120, want: 0},
		"over three quarters":      {limit: 160, responses: 150, want: 30},
		"of what others leave":     {limit: 160, others: 80, responses: 70, want: 10},
		"a reserve stays":          {limit: 160, others: 148, responses: 12, want: 2},
		"a cache gives way":        {limit: 160, others: 160, evicts: true, responses: 70, want: 10},
		"nothing left to evict":    {limit: 160, others: 160, evicts: true, refused: true, responses: 40, want: 10},
		"no limit":                 {responses: 1000, want: 0},
		"no limit, but full":       {refused: true, responses: 1000, want: 250},
		"no limit, full of others": {refused: true, responses: 10, want: 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &fakeServer{limit: c.limit * megabyte, evicts: c.evicts}
			server.used.Store((c.others + c.responses) * megabyte)
			q := New(server)
			q.Limit()
			synctest.Wait()
			if c.refused {
				q.Refused()
			}
			if got := q.Excess(c.responses * megabyte); got != c.want*megabyte {
				t.Errorf("%s: the excess is %d bytes, want %d MB", name, got, c.want)
			}
		})
	}
}
