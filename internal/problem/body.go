package problem

import (
	"errors"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
)

// OfBodyError returns the problem of a request whose body could not be spooled within limit.
func OfBodyError(err error, limit int64, log *zap.Logger) *Problem {
	earlierLimit, isOverEarlierLimit := errors.AsType[*http.MaxBytesError](err)
	switch {
	case errors.Is(err, spool.ErrNoRoom):
		log.Error("cannot keep a request's body on disk", zap.Error(err))
		return &Problem{Reason: NoRoom, Wait: time.Second}
	case isOverEarlierLimit:
		limit = earlierLimit.Limit
	case !errors.Is(err, spool.ErrTooLarge):
		return &Problem{Reason: BodyUnreadable}
	}
	detail := "The request's body is over the limit of " + humanize.IBytes(uint64(limit)) + "."
	return &Problem{Reason: BodyTooLarge, Detail: detail}
}
