package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
)

// Redis is a connection to Redis. Without a URL it adds to the global
// one. Its texts take {env.*} and {file.*}.
type Redis struct {
	// URL is redis://[user:password@]host:port[/db], rediss:// for TLS,
	// unix:///path, or host:port. Default: 127.0.0.1:6379.
	URL string `json:"url,omitempty"`

	// Prefix starts every key. Default: request_guard.
	Prefix string `json:"prefix,omitempty"`

	// Timeout is the most that Redis can cost a request. Default: 500ms.
	Timeout *Duration `json:"timeout,omitempty"`

	// Cluster says that the URL's host is a node of a Redis Cluster.
	Cluster bool `json:"cluster,omitempty"`

	// Sentinel says that the URL's host is a sentinel, and names its primary.
	Sentinel string `json:"sentinel,omitempty"`

	// Addresses are further cluster nodes or sentinels, as host:port.
	Addresses []string `json:"addresses,omitempty"`

	// SentinelUsername and SentinelPassword log in to the sentinels. Those in
	// the URL log in to the primary.
	SentinelUsername string `json:"sentinel_username,omitempty"`
	SentinelPassword string `json:"sentinel_password,omitempty"`

	// TLSCA is a PEM file of the authorities to trust. Default: the system's.
	TLSCA string `json:"tls_ca,omitempty"`

	// TLSCert and TLSKey are the PEM files of a client certificate.
	TLSCert string `json:"tls_cert,omitempty"`
	TLSKey  string `json:"tls_key,omitempty"`

	// TLSServerName is the name to verify. Default: the host that is dialled.
	TLSServerName string `json:"tls_server_name,omitempty"`

	// ReplicaAcks is how many replicas must confirm a keyed claim. Default: one,
	// where there are any.
	ReplicaAcks *int `json:"replica_acks,omitempty"`
}

// Validate accepts nil.
func (c *Redis) Validate() error {
	switch {
	case c == nil:
		return nil
	case c.Cluster && c.Sentinel != "":
		return errors.New("redis takes cluster or sentinel, not both")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("tls_cert and tls_key go together")
	case c.ReplicaAcks != nil && *c.ReplicaAcks < 0:
		return errors.New("replica_acks must be 0 or more")
	case c.URL != "" && !strings.Contains(c.URL, "{"):
		if _, err := redisconn.New(redisconn.Config{URL: c.URL, Cluster: c.Cluster}); err != nil {
			return err
		}
	}
	return c.Timeout.Within("timeout", time.Millisecond, time.Minute)
}

// ReadCaddyfile reads what follows the word "redis".
func (c *Redis) ReadCaddyfile(d *caddyfile.Dispenser) error {
	b := Block{Name: "redis", Check: c.Validate, Hint: "; the address and login go in the URL after redis", Options: []Option{
		StringOption("prefix <text>", &c.Prefix),
		DurationOption("timeout <duration>", &c.Timeout),
		{Usage: "cluster [<address>…]", Read: func(args []string) error {
			c.Cluster, c.Addresses = true, Words(args)
			return nil
		}},
		ListOption("sentinel <primary's name> [<address>…]", func(args []string) error {
			c.Sentinel, c.Addresses = args[0], Words(args[1:])
			return nil
		}),
		StringOption("sentinel_username <name>", &c.SentinelUsername),
		StringOption("sentinel_password <password>", &c.SentinelPassword),
		StringOption("tls_ca <file>", &c.TLSCA),
		ListOption("tls_cert <certificate file> <key file>", func(args []string) error {
			if len(args) != 2 {
				return ErrUsage
			}
			c.TLSCert, c.TLSKey = args[0], args[1]
			return nil
		}),
		StringOption("tls_server_name <name>", &c.TLSServerName),
		IntOption("replica_acks <n>", 0, func(n int) { c.ReplicaAcks = &n }),
	}}
	return b.ParseSettings(d, &c.URL)
}

// Resolve returns the settings that apply, with their placeholders filled in.
// Those of global, which may be nil, count where c has no URL and does not set them.
func (c *Redis) Resolve(global *Redis) (resolved Redis, err error) {
	layers := []*Redis{c}
	if c.URL == "" {
		layers = []*Redis{global, c}
	}
	r := &resolved
	for _, layer := range layers { // through JSON, where what is not set leaves the layer below
		text, _ := json.Marshal(layer) // it holds only plain values
		if err := json.Unmarshal(text, r); err != nil {
			return resolved, err
		}
	}
	texts := []*string{
		&r.URL, &r.Prefix, &r.Sentinel, &r.SentinelUsername, &r.SentinelPassword,
		&r.TLSCA, &r.TLSCert, &r.TLSKey, &r.TLSServerName,
	}
	for i := range r.Addresses {
		texts = append(texts, &r.Addresses[i])
	}
	if err := cmp.Or(Expand(texts...), r.Validate()); err != nil {
		return resolved, fmt.Errorf("redis: %w", err)
	}
	if len(r.Addresses) > 0 && !r.Cluster && r.Sentinel == "" {
		return resolved, errors.New("redis: addresses need cluster or sentinel")
	}
	return resolved, nil
}

// Connection returns resolved settings as package redisconn takes them.
func (c *Redis) Connection() redisconn.Config {
	return redisconn.Config{
		URL:              cmp.Or(c.URL, redisconn.DefaultURL),
		Timeout:          c.Timeout.Or(redisconn.DefaultTimeout),
		ReplicaAcks:      c.ReplicaAcks,
		Cluster:          c.Cluster,
		Addresses:        c.Addresses,
		SentinelMaster:   c.Sentinel,
		SentinelUsername: c.SentinelUsername,
		SentinelPassword: c.SentinelPassword,
		CAFile:           c.TLSCA,
		CertFile:         c.TLSCert,
		KeyFile:          c.TLSKey,
		ServerName:       c.TLSServerName,
	}
}
