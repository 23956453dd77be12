package requestguard

import (
	"cmp"
	"os"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
)

// userField returns nil unless the option user or key names a field.
func (h *ClickLimit) userField() *clicklimit.UserField {
	f := cmp.Or(h.User, h.Key).Field()
	if f == nil {
		return nil
	}
	isSecret := h.Key != ""
	f.Folds = isSecret && f.InBody() // people type such a key, as the account of a login
	return &clicklimit.UserField{Field: *f, IsSecret: isSecret, MaxBody: int64(cmp.Or(h.MaxBody, spool.MemoryLimit))}
}

// checkAnswersServed fails for an option on the answer that the store cannot serve.
func (h *ClickLimit) checkAnswersServed(store limiter.Limiter) (err error) {
	if _, ok := store.(limiter.Inspector); !ok {
		err = h.store.cannotServe("limiter.Inspector", usedOption{"reset_on", len(h.ResetOn) > 0})
	}
	if _, ok := store.(limiter.Adjuster); !ok && err == nil {
		err = h.store.cannotServe("limiter.Adjuster", usedOption{"cost response", h.ResponseCost.IsSet()})
	}
	return err
}

// needRoomForBodies notes that a directive holds request bodies of up to this size.
func (rt *runtime) needRoomForBodies(directive string, maxBody int64) {
	rt.largestBody = max(rt.largestBody, config.Size(maxBody))
	if maxBody > spool.MemoryLimit {
		need := directoryNeed{purpose: directive + " keeps large bodies", alternative: "max_body 1MiB, or another TMPDIR"}
		rt.needDirectory(os.TempDir(), need)
	}
}
