package telemetry

import (
	"sync"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

// Rules is what the store of a zone's bans and overrides holds.
const Rules Holds = "rules"

// RulesObserver returns a rules.Options.Observe that counts each failure, and logs when a task
// starts or stops failing. No store counts as down for that, since requests go on with the rules in memory.
func (m *Metrics) RulesObserver(log func() *zap.Logger, zone, store string) func(rules.Task, error) {
	var failing sync.Map
	failures := m.StoreErrors.WithLabelValues(string(Rules), store)
	return func(task rules.Task, err error) {
		if err == nil {
			if _, wasFailing := failing.LoadAndDelete(task); wasFailing {
				log().Info(string(task)+" works again", zap.String("zone", zone))
			}
			return
		}
		failures.Inc()
		if _, wasFailing := failing.LoadOrStore(task, true); !wasFailing {
			log().Warn(string(task)+" fails; those that this node knows still apply", zap.String("zone", zone), zap.Error(err))
		}
	}
}
