package redisconn

import (
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"
)

func TestABatchThatPartlyRanIsNotSentAgain(t *testing.T) {
	refused := errors.New("ERR max number of clients reached")
	for other, want := range map[error]bool{refused: true, nil: false, errors.New("EOF"): false} {
		runs := []*scriptRun{{cmd: redis.NewCmdResult(nil, refused)}, {cmd: redis.NewCmdResult("", other)}}
		if got := noneGotAConnection(runs); got != want {
			t.Errorf("beside a run with the error %v: got %t", other, got)
		}
	}
}
