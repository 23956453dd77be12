package config

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
)

// SQL is a connection to a database.
type SQL struct {
	// DSN is sqlite:<path>, postgres://… or mysql://…, and takes {env.*} and
	// {file.*}. Default: the global one, else a SQLite file in Caddy's data directory.
	DSN string `json:"dsn,omitempty"`

	// Timeout is the most that the database can cost a request. Default: 500ms,
	// or 5s for SQLite, which waits for this machine's disk.
	Timeout *Duration `json:"timeout,omitempty"`

	// Prefix goes before the name of every table, with an underscore. Default: none.
	Prefix string `json:"prefix,omitempty"`

	// MaxDisk bounds the claims and their responses. Default: 8GiB, or for SQLite
	// half of the room on its disk.
	MaxDisk Size `json:"max_disk,omitempty"`
}

// Validate accepts nil.
func (c *SQL) Validate() error {
	if c == nil {
		return nil
	}
	if c.DSN != "" && !strings.Contains(c.DSN, "{") {
		if _, err := sqlconn.New(c.DSN); err != nil {
			return err
		}
	}
	if !strings.Contains(c.Prefix, "{") {
		if _, err := sqlconn.TablePrefix(c.Prefix); err != nil {
			return err
		}
	}
	return cmp.Or(c.Timeout.Within("timeout", time.Millisecond, time.Minute), c.MaxDisk.Within("max_disk", 1<<20, 1<<50))
}

// ReadCaddyfile reads what follows the word "sql".
func (c *SQL) ReadCaddyfile(d *caddyfile.Dispenser) error {
	b := Block{Name: "sql", Check: c.Validate, Hint: "; the address and login go in the DSN after sql", Options: []Option{
		DurationOption("timeout <duration>", &c.Timeout),
		StringOption("prefix <name>", &c.Prefix),
		ValueOption("max_disk <size>", &c.MaxDisk),
	}}
	return b.ParseSettings(d, &c.DSN)
}

// Resolve returns the settings that apply, with their placeholders filled in.
// Those of global, which may be nil, count where c has no DSN and does not set them.
func (c SQL) Resolve(global *SQL) (SQL, error) {
	if c.DSN == "" && global != nil {
		c.DSN = global.DSN
		c.Timeout = cmp.Or(c.Timeout, global.Timeout)
		c.Prefix = cmp.Or(c.Prefix, global.Prefix)
		c.MaxDisk = cmp.Or(c.MaxDisk, global.MaxDisk)
	}
	if err := cmp.Or(Expand(&c.DSN, &c.Prefix), c.Validate()); err != nil {
		return c, fmt.Errorf("sql: %w", err)
	}
	return c, nil
}
