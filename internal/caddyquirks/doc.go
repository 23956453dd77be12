// Package caddyquirks holds all that leans on behaviour which Caddy, net/http or
// go-redis do not document. Each piece has a test that fails when that behaviour
// changes, so this is where to look after an upgrade.
package caddyquirks
