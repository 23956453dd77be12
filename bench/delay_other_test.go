//go:build !linux

package bench

import (
	"testing"
	"time"
)

func startDelay(b *testing.B, _ string, _ time.Duration) string {
	b.Skip("the relay that adds a delay needs Linux")
	return ""
}
