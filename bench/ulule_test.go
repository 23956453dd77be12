package bench

import (
	"net/http"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

// ululeHandler is ulule/limiter on Redis, with the headers that its own middleware sends.
type ululeHandler struct {
	// Args are the Redis, the limit for each second, and the key.
	Args []string

	limiter *ulule.Limiter
}

func (*ululeHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.ulule", New: func() caddy.Module { return new(ululeHandler) }}
}

func (h *ululeHandler) Provision(caddy.Context) error {
	limit, err := strconv.ParseInt(h.Args[1], 10, 64)
	if err != nil {
		return err
	}
	store, err := ululeredis.NewStore(peerClient(h.Args[0]))
	h.limiter = ulule.New(store, ulule.Rate{Limit: limit, Period: time.Second})
	return err
}

func (h *ululeHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	key := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).ReplaceAll(h.Args[2], "")
	state, err := h.limiter.Get(r.Context(), key)
	if err != nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, err)
	}
	header := w.Header()
	header.Set("X-RateLimit-Limit", strconv.FormatInt(state.Limit, 10))
	header.Set("X-RateLimit-Remaining", strconv.FormatInt(state.Remaining, 10))
	header.Set("X-RateLimit-Reset", strconv.FormatInt(state.Reset, 10))
	if state.Reached {
		w.WriteHeader(http.StatusTooManyRequests)
		return nil
	}
	return next.ServeHTTP(w, r)
}
