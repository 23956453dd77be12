package oldbudgets

import (
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisbudgets"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

func TestTheHeirAdjustsTheOldBudget(t *testing.T) {
	conn := testenv.Connect(t, redisconn.Config{URL: testenv.StartRedis(t).Addr})
	budgets := redisbudgets.New(conn, "test", time.Now)
	heir := New(budgets, conn, "test", "old")
	r := limiter.Request{Budget: "new", Cost: 1, Windows: []limiter.Window{{Limit: 10, Period: time.Hour}}}
	d, err := heir.Take(t.Context(), r)
	testenv.Must(t, err)
	testenv.Must(t, heir.Adjust(t.Context(), r, limiter.Adjustment{ChargedAt: d.ChargedAt, Cost: 7}))

	r.Budget = "old"
	status, err := budgets.Inspect(t.Context(), r)
	if err != nil || status.Windows[0].Used != 7 {
		t.Errorf("got %+v, %v; want 7 used", status, err)
	}
}
