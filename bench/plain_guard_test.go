package bench

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// plainGuard is the usual way to do it: read all, re-encode JSON, SHA-256, a locked map.
type plainGuard struct {
	mu   sync.Mutex
	seen map[[32]byte]time.Time
}

func newPlainGuard() *plainGuard { return &plainGuard{seen: make(map[[32]byte]time.Time)} }

func (*plainGuard) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.plain_guard", New: func() caddy.Module { return newPlainGuard() }}
}

func (g *plainGuard) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var value any
	if r.Header.Get("Content-Type") == "application/json" && json.Unmarshal(body, &value) == nil {
		body, _ = json.Marshal(value)
	}
	hash := sha256.New()
	hash.Write([]byte(r.RemoteAddr + r.Method + r.Host + r.URL.RequestURI()))
	hash.Write(body)
	id, now := [32]byte(hash.Sum(nil)), time.Now()
	g.mu.Lock()
	duplicate := g.seen[id].After(now)
	if !duplicate {
		g.seen[id] = now.Add(5 * time.Second)
	}
	g.mu.Unlock()
	if duplicate {
		w.WriteHeader(http.StatusConflict)
		return nil
	}
	return next.ServeHTTP(w, r)
}
