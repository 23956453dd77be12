package caddyquirks

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"github.com/redis/go-redis/v9"
)

// OnStarted calls do once all apps of a config have started, and never if the
// load fails. It uses the event "started", which Caddy calls experimental.
func OnStarted(events *caddyevents.App, do func()) error {
	return events.On("started", eventHandler(do))
}

type eventHandler func()

func (do eventHandler) Handle(context.Context, caddy.Event) error {
	do()
	return nil
}

// RedirectRedisLog takes go-redis's messages off stderr. Its one logger serves
// the whole process, other plugins included.
func RedirectRedisLog(printf func(format string, args ...any)) { redis.SetLogger(redisLog(printf)) }

type redisLog func(format string, args ...any)

func (printf redisLog) Printf(_ context.Context, format string, args ...any) { printf(format, args...) }

// AdminRefusal returns the admin API's own message out of an error of
// caddycmd.AdminAPIRequest, which has the response's body only in its text.
func AdminRefusal(err error) (message string, ok bool) {
	var refusal struct{ Error string }
	_, body, _ := strings.Cut(err.Error(), "{")
	decodeErr := json.Unmarshal([]byte("{"+body), &refusal)
	return refusal.Error, decodeErr == nil
}
