package problem

import (
	"fmt"
	"testing"
	"time"
)

func TestAGRPCClientGetsAStatus(t *testing.T) {
	for p, want := range map[Problem]string{
		{Reason: Limited, Wait: 1100 * time.Millisecond}: "8 2000",
		{Reason: CostOverLimit}:                          "8 -1",
		{Reason: Duplicate}:                              "6 -1",
		{Reason: InProgress, Wait: time.Second}:          "10 1000",
		{Reason: OutcomeUnknown}:                         "2 -1",
		{Reason: KeyReused}:                              "3 -1",
		{Reason: AmountUnusable}:                         "13 -1",
		{Reason: StoreUnavailable, Wait: time.Second}:    "14 1000",
	} {
		p.Detail = "100% 满\n"
		w := write(t, &p, "Content-Type: application/grpc-web+proto")
		h := w.Header()
		got := fmt.Sprint(w.Code, w.Body.Len(), h["Cache-Control"], h["Grpc-Message"]) +
			" " + h.Get("Grpc-Status") + " " + h.Get("Grpc-Retry-Pushback-Ms")
		if got != "200 0 [no-store] [100%25%20%E6%BB%A1%0A] "+want || !IsGRPCRefusal(h) {
			t.Errorf("%s: got %s, want %s", p.Reason.Code, got, want)
		}
	}
}
