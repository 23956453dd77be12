// Package caddytest helps tests that load a Caddy config in their own process.
package caddytest

import (
	"path/filepath"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"
)

// IsolateData gives a Caddy that runs in this process an empty data directory, and returns
// the folder that holds it. Caddy fixes its default storage before any test can set a variable.
func IsolateData(t testing.TB) string {
	home := t.TempDir()
	t.Setenv("XDG_DATA_HOME", home)
	former := caddy.DefaultStorage
	caddy.DefaultStorage = &certmagic.FileStorage{Path: filepath.Join(home, "caddy")}
	t.Cleanup(func() { caddy.DefaultStorage = former })
	return home
}
