package requestguard

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/routing"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrules"
)

const secretFile = "anonymize.secret"

// provisionRecords fills in where the directive records, which requests, and under which names.
func (h *ClickLimit) provisionRecords(ctx caddy.Context, z *zone, engine *clicklimit.Config) (err error) {
	engine.Buffer, err = z.bufferOf(h)
	if err != nil {
		return err
	}
	isShared := engine.Buffer != nil && records.FileOf(engine.Buffer.Store()) == nil
	engine.AnonymizingSecret, err = z.rt.anonymizingSecret(h, isShared)
	if err != nil || h.Record == nil || h.Record.MatchRaw == nil {
		return err
	}
	// Loading empties the field of the copy, while the directive's JSON must stay whole for package routing.
	loaded, err := ctx.LoadModule(new(*h.Record), "MatchRaw")
	var matchers caddyhttp.MatcherSets
	if err == nil {
		err = matchers.FromInterface(loaded)
	}
	if err != nil {
		return fmt.Errorf("the matcher of record: %w", err)
	}
	matchers = routing.AsAsked(matchers)
	engine.RecordIf = func(r *http.Request) bool {
		matches, err := matchers.AnyMatchWithError(r)
		return matches || err != nil // a matcher that fails must not lose clicks
	}
	return nil
}

// anonymizingSecret returns the source of a directive's secret, or nil if it does not anonymize.
func (rt *runtime) anonymizingSecret(h *ClickLimit, recordsAreShared bool) (func() []byte, error) {
	secret, err := h.Anonymize.ExpandedSecret()
	_, isLocal := h.store.module.(*LocalLimiter)
	switch {
	case err != nil || !h.Anonymize.IsOn():
		return nil, err
	case secret != nil:
		return func() []byte { return secret }, nil
	case !isLocal || recordsAreShared:
		return nil, errors.New("nodes that share a store must anonymize alike, so give them one secret, " +
			"as in: anonymize {env.ANONYMIZE_SECRET}")
	}
	// A request may come before the start has ended. If that fails, the secret is still a random one.
	load := sync.OnceValues(func() ([]byte, error) { return keptSecret(rt.dataFile(secretFile)) })
	rt.starters = append(rt.starters, func() error {
		if _, err := load(); err != nil {
			return fmt.Errorf("anonymize cannot keep its secret (%w); make that folder writable, or write a secret", err)
		}
		return nil
	})
	return func() []byte {
		secret, _ := load()
		return secret
	}, nil
}

// keepingSecret lets one directive at a time look for the file, and write it.
var keepingSecret sync.Mutex

// keptSecret returns the secret in a file, and makes one if there is none. With an error it returns a new one.
func keptSecret(path string) ([]byte, error) {
	keepingSecret.Lock()
	defer keepingSecret.Unlock()
	kept, err := os.ReadFile(path)
	if kept = bytes.TrimSpace(kept); len(kept) > 0 {
		return kept, nil
	}
	secret := []byte(rand.Text())
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return secret, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return secret, err
	}
	return secret, os.WriteFile(path, secret, 0o600)
}

// ownFiles are the files of records and rules, whether the config uses them or not. It implements admin.Files.
type ownFiles struct{ records, rules *sqlconn.Conn }

// findFiles opens nothing.
func (rt *runtime) findFiles() error {
	clicks, clicksErr := rt.database(rt.embedded(clicksFile), noNeed)
	rules, rulesErr := rt.database(rt.embedded(rulesFile), noNeed)
	rt.files = ownFiles{records: clicks.conn, rules: rules.conn}
	return errors.Join(clicksErr, rulesErr)
}

func (f ownFiles) Records() records.File {
	if _, err := os.Stat(f.records.Path()); err != nil {
		return nil
	}
	return records.FileOf(sqlrecords.New(f.records, ""))
}

func (f ownFiles) EraseRules(ctx context.Context, users []string) error {
	return sqlrules.EraseEverywhere(ctx, f.rules, users)
}
