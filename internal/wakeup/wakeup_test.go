package wakeup

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestSignalsThatWereSentEarlyEndOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signal, start := New(), time.Now()
		signal.Send()
		signal.Send()
		for _, want := range []time.Duration{0, time.Minute} {
			signal.Wait(time.Minute)
			if got := time.Since(start); got != want {
				t.Errorf("waited %v, want %v", got, want)
			}
		}
	})
}
