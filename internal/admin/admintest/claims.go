package admintest

import (
	"crypto/sha256"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/label"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// StoreName implements admin.Guard.
func (*Server) StoreName() string { return "local" }

// Stores implements admin.Guard.
func (s *Server) Stores() []checker.Leaser { return []checker.Leaser{s.Claims} }

// Lists implements admin.Guard.
func (s *Server) Lists() []repeatsubmit.List { return []repeatsubmit.List{{Lister: s.Claims}} }

// IDsOfKey implements admin.Guard.
func (*Server) IDsOfKey(host, key string) []checker.ID {
	return []checker.ID{sha256.Sum256([]byte(host + key))}
}

// Stick stores a claim whose outcome is unknown, and returns its id in hex.
func (s *Server) Stick(id checker.ID, l label.Label) string {
	claim := checker.Claim{ID: id, Owner: 1, Label: l.Encode()}
	testenv.Must(s.t, s.Claims.Settle(s.t.Context(), claim, checker.Outcome{State: checker.Unknown, Keep: time.Hour}))
	return id.String()
}
