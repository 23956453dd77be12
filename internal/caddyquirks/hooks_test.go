package caddyquirks

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// startProbe is an app that counts the calls of OnStarted.
type startProbe struct {
	Fails bool `json:"fails"`
}

var starts atomic.Int64

func init() { caddy.RegisterModule(new(startProbe)) }

func (*startProbe) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "start_probe", New: func() caddy.Module { return new(startProbe) }}
}

func (*startProbe) Provision(ctx caddy.Context) error {
	events, err := ctx.App("events")
	if err != nil {
		return err
	}
	return OnStarted(events.(*caddyevents.App), func() { starts.Add(1) })
}

func (p *startProbe) Start() error {
	if p.Fails {
		return errors.New("cannot start")
	}
	return nil
}

func (*startProbe) Stop() error { return nil }

func TestOnlyALoadThatSucceedsHasStarted(t *testing.T) {
	t.Cleanup(func() { _ = caddy.Stop() })
	const quiet = `"admin": {"disabled": true, "config": {"persist": false}}, "logging": {"logs": {"default": {"level": "FATAL"}}}`
	storage := `"storage": {"module": "file_system", "root": "` + t.TempDir() + `"}`
	for fails, want := range map[string]int64{"true": 0, "false": 1} {
		starts.Store(0)
		err := caddy.Load([]byte(`{`+quiet+`, `+storage+`, "apps": {"start_probe": {"fails": `+fails+`}}}`), true)
		if starts.Load() != want {
			t.Errorf("%d starts after a load that gave %v", starts.Load(), err)
		}
	}
}

func TestRedisLogsThroughUs(t *testing.T) {
	var lines atomic.Int64
	RedirectRedisLog(func(string, ...any) { lines.Add(1) })
	client := redis.NewClient(&redis.Options{Addr: testenv.FreeAddr(t), MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	if err := client.Ping(t.Context()).Err(); err == nil || lines.Load() == 0 {
		t.Errorf("%d lines about %v", lines.Load(), err)
	}
}

func TestAnAdminRefusalIsFoundInTheError(t *testing.T) {
	address := listen(t, http.Serve, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"error": "no zone"}`)
	})
	_, err := caddycmd.AdminAPIRequest(address, http.MethodGet, "/", nil, nil) //nolint:bodyclose // a refusal has no response
	if message, ok := AdminRefusal(err); !ok || message != "no zone" {
		t.Errorf("got %q from %v", message, err)
	}
}
