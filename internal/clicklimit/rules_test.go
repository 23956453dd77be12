package clicklimit

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// ruleLog is as much of a rules.Store as a test of one node needs.
type ruleLog struct {
	rules.Store
	mu      sync.Mutex
	entries []rules.Entry
}

func (l *ruleLog) Put(_ context.Context, entry rules.Entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry.Version = int64(len(l.entries) + 1)
	l.entries = append(l.entries, entry)
	return nil
}

func (l *ruleLog) Changes(_ context.Context, after int64, _ int) (rules.Changes, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return rules.Changes{Latest: int64(len(l.entries)), Entries: l.entries[after:]}, nil
}

// addWithRule adds a limiter whose zone has a rule for the test's client, for one minute.
// The limits of an override are a number for each hour.
func (r *rig) addWithRule(config Config, kind rules.Kind, limits string) {
	config.Rules = rules.New(new(ruleLog), rules.Options{IndexInMemory: true, Observe: func(rules.Task, error) {}})
	r.t.Cleanup(config.Rules.Close)
	config.ParseLimits = func(text string) ([]Limit, error) {
		hourly := Limit{Period: time.Hour, Name: "1h"}
		_, err := fmt.Sscan(text, &hourly.N.Fixed)
		return []Limit{hourly}, err
	}
	r.add(config)
	subject := rules.Subject{Kind: kind, User: "192.0.2.1"}
	rule := rules.Rule{Subject: subject, End: rules.After(time.Minute), Limits: limits}
	testenv.Must(r.t, config.Rules.Put(r.t.Context(), rule))
}

func (r *rig) expectLimits(want string) {
	r.t.Helper()
	w := r.get()
	if got := fmt.Sprint(w.Code, w.Header()["Ratelimit"], w.Header()["Ratelimit-Policy"]); got != want {
		r.t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnOperatorsBanCostsNothingAndEnds(t *testing.T) {
	story(t, func(r *rig) {
		r.addWithRule(limit("z", 2, time.Hour), rules.Ban, "")
		r.expectLimits(`429 ["z-w";r=0;t=60] ["z-w";q=2;w=3600]`)
		time.Sleep(time.Minute)
		r.expectLimits(`200 ["z-w";r=1;t=3600] ["z-w";q=2;w=3600]`)
	})
}

func TestADryRunPassesABannedUser(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("z", 2, time.Hour)
		config.DryRun = true
		r.addWithRule(config, rules.Ban, "")
		r.expectLimits("200 [] []")
	})
}

func TestAnOverrideReplacesAllLimitsUntilItEnds(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("z", 1, time.Second)
		config.Limits = append(config.Limits, Limit{N: Amount{Fixed: 9}, Period: time.Minute, Name: "m"})
		r.addWithRule(config, rules.Override, "2")
		r.expectLimits(`200 ["z-1h";r=1;t=3600] ["z-1h";q=2;w=3600]`)
		r.expectLimits(`200 ["z-1h";r=0;t=3600] ["z-1h";q=2;w=3600]`)
		time.Sleep(10 * time.Second)
		r.expectLimits(`429 ["z-1h";r=0;t=3590] ["z-1h";q=2;w=3600]`)
		time.Sleep(50 * time.Second)
		r.expectLimits(`200 ["z-w";r=0;t=1] ["z-w";q=1;w=1, "z-m";q=9;w=60]`)
	})
}

func TestAnOverrideThatCannotBeReadIsIgnored(t *testing.T) {
	story(t, func(r *rig) {
		r.addWithRule(limit("z", 1, time.Second), rules.Override, "many")
		r.expectLimits(`200 ["z-w";r=0;t=1] ["z-w";q=1;w=1]`)
	})
}
