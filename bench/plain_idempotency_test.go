package bench

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/redis/go-redis/v9"
)

// plainIdempotency is the usual way to honour an Idempotency-Key: take the key if it
// is new, run the request, and store its response. It neither compares the content
// of a retry, nor tells callers apart, nor encrypts.
type plainIdempotency struct {
	// Args has the address of a Redis, or the DSN of PostgreSQL.
	Args []string

	keys keyStore
}

// keyStore holds a response for each key, which is empty while its request runs.
type keyStore interface {
	take(ctx context.Context, key string) (taken bool, err error)
	get(ctx context.Context, key string) ([]byte, error)
	set(ctx context.Context, key string, response []byte) error
}

type storedResponse struct {
	Status int
	Header http.Header
	Body   []byte
}

const keyTTL = 24 * time.Hour

func (*plainIdempotency) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.plain_idempotency", New: func() caddy.Module { return new(plainIdempotency) }}
}

func (h *plainIdempotency) Provision(caddy.Context) error {
	if !strings.HasPrefix(h.Args[0], "postgres:") {
		h.keys = redisKeys{peerClient(h.Args[0])}
		return nil
	}
	db, err := sql.Open("pgx", h.Args[0])
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(64) // PostgreSQL allows 100 by default
	db.SetMaxIdleConns(64)
	h.keys = postgresKeys{db}
	_, err = db.Exec(`CREATE TABLE plain (id TEXT PRIMARY KEY, expires TIMESTAMPTZ, response BYTEA);
		CREATE INDEX ON plain (expires)`)
	return err
}

func (h *plainIdempotency) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	key := "idempotency:" + r.Header.Get("Idempotency-Key")
	taken, err := h.keys.take(r.Context(), key)
	if err != nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, err)
	}
	if !taken {
		return h.replay(w, r, key)
	}
	var body bytes.Buffer
	recorder := caddyhttp.NewResponseRecorder(w, &body, func(int, http.Header) bool { return true })
	if err := next.ServeHTTP(recorder, r); err != nil {
		return err
	}
	response, err := json.Marshal(storedResponse{recorder.Status(), w.Header(), body.Bytes()})
	if err != nil {
		return err
	}
	if err := h.keys.set(r.Context(), key, response); err != nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, err)
	}
	return recorder.WriteResponse()
}

func (h *plainIdempotency) replay(w http.ResponseWriter, r *http.Request, key string) error {
	stored, err := h.keys.get(r.Context(), key)
	if err != nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, err)
	}
	if len(stored) == 0 {
		w.WriteHeader(http.StatusConflict)
		return nil
	}
	response := storedResponse{Header: w.Header()}
	if err := json.Unmarshal(stored, &response); err != nil {
		return err
	}
	w.WriteHeader(response.Status)
	_, err = w.Write(response.Body)
	return err
}

type redisKeys struct{ client redis.UniversalClient }

func (k redisKeys) take(ctx context.Context, key string) (bool, error) {
	return k.client.SetNX(ctx, key, "", keyTTL).Result()
}

func (k redisKeys) get(ctx context.Context, key string) ([]byte, error) {
	return k.client.Get(ctx, key).Bytes()
}

func (k redisKeys) set(ctx context.Context, key string, response []byte) error {
	return k.client.Set(ctx, key, response, keyTTL).Err()
}

type postgresKeys struct{ db *sql.DB }

func (k postgresKeys) take(ctx context.Context, key string) (bool, error) {
	const insert = "INSERT INTO plain (id, expires) VALUES ($1, $2) ON CONFLICT DO NOTHING"
	result, err := k.db.ExecContext(ctx, insert, key, time.Now().Add(keyTTL))
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows == 1, err
}

func (k postgresKeys) get(ctx context.Context, key string) (response []byte, err error) {
	err = k.db.QueryRowContext(ctx, "SELECT response FROM plain WHERE id = $1", key).Scan(&response)
	return response, err
}

func (k postgresKeys) set(ctx context.Context, key string, response []byte) error {
	_, err := k.db.ExecContext(ctx, "UPDATE plain SET response = $1 WHERE id = $2", response, key)
	return err
}
