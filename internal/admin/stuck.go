package admin

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/label"
)

// searchPage is how many stuck claims are read at a time to find a key among them.
const searchPage = 1000

var errNoLister = fmt.Errorf("the custom store does not implement checker.Lister: %w", errors.ErrUnsupported)

// SubmissionList answers submissions.
type SubmissionList struct {
	Submissions []Submission `json:"submissions"`
	// Next is the parameter after for the next page.
	Next string `json:"next,omitempty"`
	// Incomplete is set while a store is still looking for claims that belong in the list.
	Incomplete bool `json:"incomplete,omitempty"`
}

// add leaves out a claim that two stores hold.
func (l *SubmissionList) add(s Submission) {
	isSame := func(other Submission) bool { return other.ID == s.ID && other.owner == s.owner }
	if !slices.ContainsFunc(l.Submissions, isSame) {
		l.Submissions = append(l.Submissions, s)
	}
}

// namedList is a list of stuck claims, and the type of its store.
type namedList struct {
	repeatsubmit.List
	storeName string
}

// lists returns each list of the chosen guards once, in the same order on all nodes of one config.
func (c *call) lists() (lists []namedList) {
	for _, guard := range c.chosenGuards() {
		for _, list := range guard.Lists() {
			if !slices.ContainsFunc(lists, func(known namedList) bool { return known.ID == list.ID }) {
				lists = append(lists, namedList{list, guard.StoreName()})
			}
		}
	}
	return lists
}

// bookmark is a place in the lists, which are read one after the other.
type bookmark struct {
	List uint16
	checker.Position
}

func (b bookmark) String() string {
	data, _ := binary.Append(nil, binary.BigEndian, b) // fails only for a type of no fixed size
	return base64.RawURLEncoding.EncodeToString(data)
}

func parseBookmark(text string) (b bookmark, _ error) {
	if text == "" {
		return b, nil
	}
	data, textErr := base64.RawURLEncoding.DecodeString(text)
	size, err := binary.Decode(data, binary.BigEndian, &b)
	if cmp.Or(textErr, err) != nil || size != len(data) {
		return b, errBadCursor
	}
	return b, nil
}

func (c *call) submissions() error {
	if c.key != "" || c.query.Has("host") {
		return c.submissionsOfKey()
	}
	if c.query.Get("state") != checker.Unknown.String() {
		return apiError(http.StatusBadRequest,
			`write ?state=unknown for the stuck requests, or ?host= and the body {"key": "..."} to find one`)
	}
	n, sizeErr := c.pageSize()
	from, err := parseBookmark(c.query.Get("after"))
	if err := cmp.Or(sizeErr, err, c.checkListable()); err != nil {
		return err
	}
	result := SubmissionList{Submissions: []Submission{}}
	result.Incomplete, err = c.eachStuck(from, n, func(s Submission, at bookmark) bool {
		result.add(s)
		if len(result.Submissions) == n {
			result.Next = at.String()
		}
		return result.Next == ""
	})
	if err != nil {
		return err
	}
	return answer(c, result)
}

// checkListable keeps an empty list from passing for good news where nothing can be listed.
func (c *call) checkListable() error {
	switch {
	case len(c.Guards) == 0:
		return apiError(http.StatusNotFound, "the running config has no repeat_submit")
	case len(c.chosenGuards()) == 0:
		return apiError(http.StatusNotFound, "no repeat_submit has a store of the type %q", c.query.Get("type"))
	case len(c.lists()) == 0:
		return errNoLister
	}
	return nil
}

// eachStuck visits the stuck requests behind a bookmark until visit returns false.
// It reads n at a time, and reports whether a store has said that some may be missing.
func (c *call) eachStuck(at bookmark, n int, visit func(Submission, bookmark) bool) (incomplete bool, _ error) {
	for lists := c.lists(); int(at.List) < len(lists); {
		list := lists[at.List]
		page, err := list.ListStuck(c.ctx, at.Position, n)
		if err != nil {
			return false, err
		}
		incomplete = incomplete || page.Incomplete
		for _, claim := range page.Claims {
			at.Position = claim.Position
			s := describeClaim(claim.ID, claim.Record, list.storeName)
			if !s.label.IsAlias && !visit(s, at) {
				return incomplete, nil
			}
		}
		if len(page.Claims) < n {
			at = bookmark{List: at.List + 1}
		}
	}
	return incomplete, nil
}

// submissionsOfKey finds the stuck requests with a key, whoever sent them. It finds
// a request in another state too, if its id follows from the key alone.
func (c *call) submissionsOfKey() error {
	host := exchange.SiteOf(&http.Request{Host: c.query.Get("host")})
	switch {
	case c.key == "" || host == "":
		return apiError(http.StatusBadRequest, `finding a request takes ?host= and the body {"key": "..."}`)
	case c.query.Has("n") || c.query.Has("after"):
		return apiError(http.StatusBadRequest, "the requests of one key have no pages; leave n and after out")
	case cmp.Or(c.query.Get("state"), checker.Unknown.String()) != checker.Unknown.String():
		return apiError(http.StatusBadRequest, "state can only be unknown")
	}
	if err := c.checkListable(); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	result := SubmissionList{Submissions: []Submission{}}
	tag := label.TagOf(host, c.key)
	var err error
	result.Incomplete, err = c.eachStuck(bookmark{}, searchPage, func(s Submission, _ bookmark) bool {
		if s.label.Key == tag {
			result.add(s)
		}
		return true
	})
	if err := cmp.Or(err, c.addByID(&result, host)); err != nil {
		return err
	}
	return answer(c, result)
}

// addByID adds the claims whose ids follow from the host and the key.
func (c *call) addByID(result *SubmissionList, host string) error {
	for _, guard := range c.chosenGuards() {
		for _, id := range guard.IDsOfKey(host, c.key) {
			for _, store := range guard.Stores() {
				record, err := store.Inspect(c.ctx, id)
				if err != nil {
					return err
				}
				if record.IsStuck() || record.Left > 0 && !c.query.Has("state") {
					result.add(describeClaim(id, record, guard.StoreName()))
				}
			}
		}
	}
	return nil
}
