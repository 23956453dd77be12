package redisclaims

import (
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

func TestNotesOfSmallResponsesWaitAndThoseOfPinsDoNot(t *testing.T) {
	const clients = 1000
	m := &New(nil, "test").maintenance
	m.putBack(pinQueue(time.Hour), []note{{}})
	for share := range quota.Share(clients) {
		m.putBack(responseQueue(share, time.Hour), []note{{bytes: 100}})
	}
	if taken := m.take(smallBacklog); len(taken) != 1+fewQueues || taken[pinQueue(time.Hour)] == nil || m.pause(idlePause) != 0 {
		t.Errorf("a pass takes %d queues, want that of the pins and %d more, and another pass", len(taken), fewQueues)
	}
	m.putBack(responseQueue(clients, time.Hour), []note{{bytes: smallBacklog}})
	if taken := m.take(smallBacklog); len(taken) != clients-fewQueues+1 || m.count != 0 || m.bytes != 0 {
		t.Errorf("with a large response a pass takes %d queues, and leaves %d notes of %d bytes", len(taken), m.count, m.bytes)
	}
}
