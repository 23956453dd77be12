package routing

import "slices"

// condition is the matchers of one route around a handler.
type condition struct {
	route *route
	// at is how many handlers of the trail come before the route.
	at int
	// first says that the route begins its list.
	first bool
}

// visit is a handler, and how a request comes to it.
type visit struct {
	*handler
	// conditions are the routes around it, from the outermost to its own.
	conditions []condition
	// trail holds the handlers that a request may have passed on its way.
	trail []*visit
	// blockers are the handlers that answer first, where their conditions hold.
	blockers []*visit
	// yields says that it may be skipped for an earlier route of its group.
	yields bool
}

// walker follows routes in the order in which a request does.
type walker struct {
	trail, blockers []*visit
	visits          []*visit
}

// walk reports whether every request that enters the routes is answered in them.
func (w *walker) walk(routes []route, outer []condition, outerYields bool) (answered bool) {
	// passedOn holds the groups in which a route has let its requests go on.
	passedOn := make(map[string]bool)
	for i := range routes {
		r := &routes[i]
		trail, blockers := w.trail, w.blockers
		conditions := append(slices.Clip(outer), condition{route: r, at: len(trail), first: i == 0})
		yields := passedOn[r.Group]
		answers := w.walkHandlers(r.Handle, conditions, outerYields || yields)
		if answers || r.Terminal { // later routes meet no request that was in this one
			w.trail = slices.Clip(trail)
		} else if r.Group != "" {
			passedOn[r.Group] = true
		}
		if yields {
			w.blockers = slices.Clip(blockers)
		}
		answered = answered || answers && !yields && len(r.Match) == 0
	}
	return answered
}

func (w *walker) walkHandlers(handlers []handler, conditions []condition, yields bool) (answered bool) {
	for i := range handlers {
		h := &handlers[i]
		if h.Name == "subroute" {
			blockers := w.blockers
			answers := w.walk(h.Routes, conditions, yields)
			if h.Errors != nil { // its error routes may go on where a handler has failed
				w.blockers, answers = slices.Clip(blockers), false
			}
			answered = answered || answers
			continue
		}
		v := &visit{handler: h, conditions: conditions, trail: w.trail, blockers: w.blockers, yields: yields}
		w.visits = append(w.visits, v)
		if h.answers() {
			w.blockers = append(w.blockers, v)
			answered = true
		} else {
			w.trail = append(w.trail, v)
		}
	}
	return answered
}

func (v *visit) ownCondition() condition { return v.conditions[len(v.conditions)-1] }

// sharedRoutes returns how many routes lie around both handlers.
func (v *visit) sharedRoutes(other *visit) int {
	n := 0
	for n < min(len(v.conditions), len(other.conditions)) && v.conditions[n].route == other.conditions[n].route {
		n++
	}
	return n
}

// String names the requests that come to the handler.
func (v *visit) String() string {
	for _, c := range slices.Backward(v.conditions) {
		if len(c.route.Match) > 0 {
			return c.route.Match.String()
		}
	}
	return "all requests"
}
