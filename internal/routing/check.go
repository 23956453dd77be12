package routing

import (
	"encoding/json"
	"fmt"
	"slices"
)

// check fails for a guard in the last of the routes that no request can reach,
// or that is in conflict with an earlier one. Where it cannot tell whether a
// guard is reached, it passes.
func (rules Rules) check(routes []route) error {
	var w walker
	w.walk(routes, nil, false)
	for _, v := range w.visits {
		if v.conditions[0].route != &routes[len(routes)-1] || !rules.isGuard(v.Name) || !rules.Enabled(v.guard()) {
			continue
		}
		if err := rules.checkReachable(v); err != nil {
			return err
		}
		for _, earlier := range v.trail {
			if err := rules.checkPair(earlier, v); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *visit) guard() Guard { return Guard{Name: v.Name, Options: v.raw} }

func (rules Rules) checkReachable(guard *visit) error {
	for _, blocker := range guard.blockers {
		if rules.blocks(blocker, guard) {
			name := blocker.directive()
			return fmt.Errorf("%s for %v can never run, since %s for %v answers first; "+
				"write both in one route block, in this order: route { %s …; %s … }",
				guard.Name, guard, name, blocker, guard.Name, name)
		}
	}
	for _, block := range guard.conditions[:len(guard.conditions)-1] {
		if rewrite := rewriteAround(guard, block); rewrite != nil {
			return fmt.Errorf("%s can never run, since the rewrite to %s comes before its block for %v; "+
				"write it outside the block with that matcher of its own, or move the rewrite into the blocks",
				guard.Name, rewrite.URI, block.route.Match)
		}
	}
	return nil
}

// directive returns the name under which a Caddyfile has a handler that answers.
func (h *handler) directive() string {
	switch {
	case h.Name != "static_response":
		return h.Name
	case decode[struct{ Abort bool }](h.raw).Abort:
		return "abort"
	case decode[struct{ Headers struct{ Location []string } }](h.raw).Headers.Location != nil:
		return "redir"
	}
	return "respond"
}

// blocks reports whether blocker answers every request that would come to guard.
func (rules Rules) blocks(blocker, guard *visit) bool {
	shared := blocker.sharedRoutes(guard)
	own := guard.ownCondition()
	if shared == len(guard.conditions) && len(own.route.Match) > 0 && guard.mayBeRewrittenBy(own.at) {
		return false // in one route with the blocker, the guard may still match alone
	}
	// The two have passed the same handlers up to here, and the blocker's matchers see what those left.
	fork := len(guard.trail)
	if shared < len(blocker.conditions) {
		fork = blocker.conditions[shared].at
	}
	return all(blocker.conditions[shared:], func(wide condition) bool {
		if len(wide.route.Match) == 0 {
			return true
		}
		if slices.ContainsFunc(blocker.trail[min(fork, wide.at):wide.at], rules.changesRequest) {
			return false
		}
		return wide.route.Match.impliedBy(guard.conditions, func(narrow condition, name string, value json.RawMessage) bool {
			return rules.verdictStands(guard, narrow, fork, name, value)
		})
	})
}

// impliedBy reports whether m matches every request that meets all conditions.
// counts says whether a condition may vouch for one named matcher of m.
func (m matchers) impliedBy(conditions []condition, counts func(condition, string, json.RawMessage) bool) bool {
	return len(m) == 0 || slices.ContainsFunc(m, func(wide matcherSet) bool {
		return wide.allAre(func(name string, value json.RawMessage) bool {
			return matcherSet{}.implies(name, value) || slices.ContainsFunc(conditions, func(narrow condition) bool {
				sets := narrow.route.Match
				implied := len(sets) > 0 && all(sets, func(s matcherSet) bool { return s.implies(name, value) })
				return implied && counts(narrow, name, value)
			})
		})
	})
}

func anyCondition(condition, string, json.RawMessage) bool { return true }

// changesRequest reports whether a handler may change what a matcher sees.
func (rules Rules) changesRequest(v *visit) bool { return !rules.isGuard(v.Name) }

// verdictStands reports whether one of a guard's conditions sees the request as
// a matcher does that stands at another point of the guard's trail.
func (rules Rules) verdictStands(guard *visit, c condition, at int, name string, value json.RawMessage) bool {
	if c == guard.ownCondition() && guard.mayBeRewrittenBy(min(at, c.at)) {
		return false
	}
	return all(guard.trail[min(at, c.at):max(at, c.at)], func(v *visit) bool {
		switch {
		case !v.mayRewrite():
			return isSteady(name, value) || !rules.changesRequest(v)
		case name == "path" || name == "path_regexp":
			return c.at >= at && !v.mayRewriteInto(c.route.Match)
		}
		return name == "method" && v.onlySetsURI()
	})
}

// checkPair fails if an earlier handler is a guard in conflict with later, and
// one request may meet both.
func (rules Rules) checkPair(earlier, later *visit) error {
	if earlier.Name != later.Name {
		return nil
	}
	overrides, err := rules.Conflict(earlier.guard(), later.guard())
	if err == nil || !rules.Enabled(earlier.guard()) || earlier.excludes(later) {
		return nil
	}
	if overrides && later.covers(earlier) && !earlier.covers(later) {
		return nil
	}
	return fmt.Errorf("one request can match %s for %v and then for %v: %w", earlier.Name, earlier, later, err)
}

// covers reports whether v matches every request that other does, rewrites aside.
func (v *visit) covers(other *visit) bool {
	return all(v.conditions[v.sharedRoutes(other):], func(c condition) bool {
		return c.route.Match.impliedBy(other.conditions, anyCondition)
	})
}

// excludes reports whether no request matches both handlers, rewrites aside.
func (v *visit) excludes(other *visit) bool {
	shared := v.sharedRoutes(other)
	for _, a := range v.conditions[shared:] {
		for _, b := range other.conditions[shared:] {
			if a.route.Group != "" && a.route.Group == b.route.Group || a.route.Match.excludes(b.route.Match) {
				return true
			}
		}
	}
	return false
}
