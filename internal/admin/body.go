package admin

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
)

const maxBody = 64 << 10

// keyMember names a user by their secret, or a request by its idempotency key. It is in the body since Caddy
// logs the URL and the headers of each admin request. Every endpoint that takes ?user= or ?host= takes it.
const keyMember = "key"

// userMember takes the place of ?user=, for a name or an address that must stay out of that log.
const userMember = "user"

// errKeyInQuery comes too late for that key, but keeps a script from logging more of them.
var errKeyInQuery = apiError(http.StatusBadRequest,
	`Caddy logs this URL, so ?key= is refused; send the key as the body {"key": "..."}, and clear it from the log`)

// readBody reads the request's JSON object, if it has one. Its errors quote nothing
// of the body, since Caddy logs them.
func (c *call) readBody(e endpoint) error {
	c.named = c.query.Get(userMember)
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBody))
	if err != nil {
		return apiError(http.StatusBadRequest, "reading the body, of at most %d bytes: %w", maxBody, err)
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	if json.Unmarshal(body, &c.body) != nil {
		return apiError(http.StatusBadRequest, "the body must be one JSON object")
	}
	var known []string
	if slices.Contains(e.parameters, "user") || slices.Contains(e.parameters, "host") {
		known = append(known, keyMember)
	}
	if slices.Contains(e.parameters, userMember) && c.named == "" {
		known = append(known, userMember)
	}
	if c.r.Method == http.MethodPut {
		known = append(known, e.members...)
	}
	for name := range c.body {
		if !slices.Contains(known, name) {
			return apiError(http.StatusBadRequest, "the body has an unknown member; %s %s takes %v", c.r.Method, e.path, known)
		}
	}
	if key := c.body[keyMember]; key != nil && (json.Unmarshal(key, &c.key) != nil || c.key == "") {
		return apiError(http.StatusBadRequest, "the key must be a string that is not empty")
	}
	if user := c.body[userMember]; user != nil && (json.Unmarshal(user, &c.named) != nil || c.named == "") {
		return apiError(http.StatusBadRequest, "the user must be a string that is not empty")
	}
	return nil
}

// namesUser reports whether the request is about one user.
func (c *call) namesUser() bool { return c.named != "" || c.key != "" }
