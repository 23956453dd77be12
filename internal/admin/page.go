package admin

import (
	"cmp"
	"net/http"
	"strconv"
)

const (
	defaultPageSize = "100"
	maxPageSize     = 1000
)

var errBadCursor = apiError(http.StatusBadRequest, `after must be the "next" of the page before`)

// pageSize returns the parameter n of a list that has pages.
func (c *call) pageSize() (int, error) {
	n, err := strconv.Atoi(cmp.Or(c.query.Get("n"), defaultPageSize))
	if err != nil || n < 1 || n > maxPageSize {
		return 0, apiError(http.StatusBadRequest, "n must be from 1 to %d", maxPageSize)
	}
	return n, nil
}
