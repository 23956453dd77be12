package admin

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// DuplicateList answers duplicates. Both lists have the most frequent first, and add up to the same.
type DuplicateList struct {
	Period
	Results []Duplicates `json:"results"`
	Paths   []Duplicates `json:"paths"`
}

// Duplicates counts those that had one result, or were sent to one path.
type Duplicates struct {
	Result string `json:"result,omitempty"`
	Path   string `json:"path,omitempty"`
	// Caught did not run. Those of a dry run did.
	Caught int64 `json:"caught"`
	DryRun int64 `json:"dry_run"`
}

// duplicatesOf reads rows as package repeatsubmit writes them.
func duplicatesOf(rows []records.Row) []Duplicates {
	slices.SortFunc(rows, func(a, b records.Row) int {
		return cmp.Or(cmp.Compare(b.Requests(), a.Requests()), cmp.Compare(a.User+a.Target, b.User+b.Target))
	})
	list := []Duplicates{}
	for _, r := range rows {
		list = append(list, Duplicates{Result: r.User, Path: r.Target, Caught: r.Rejected, DryRun: r.Clicks})
	}
	return list
}

func (c *call) duplicates() error {
	period, err := c.period()
	if err != nil {
		return err
	}
	var results []records.Row
	err = c.Duplicates.EachStore(c.ctx, func(store records.Store) error {
		return store.Summaries(c.ctx, period.filter(), nil, func(s records.Summary) { results = append(results, s.Row) })
	})
	if errors.Is(err, records.ErrOff) {
		return apiError(http.StatusNotFound,
			"the running config has no repeat_submit, or only with persist off, which counts nothing")
	} else if err != nil {
		return err
	}
	paths, err := c.Duplicates.Targets(c.ctx, period.filter())
	if err != nil {
		return err
	}
	results = records.Sum(results, records.ByUser)
	return answer(c, DuplicateList{Period: period, Results: duplicatesOf(results), Paths: duplicatesOf(paths)})
}
